package draft

import (
	"math"
	"testing"
	"time"
)

func TestLongDraftsDoNotHideWhatShortOnesCost(t *testing.T) {
	micros := []time.Duration{1: 15, 21, 27, 32, 42, 48, 56, 60, 63, 67, 71, 75}
	for sequences := 1; sequences <= 2; sequences++ {
		c, trials := NewCosts(64), 0
		for range 2000 {
			rows := 12
			if length, ok := c.Untried(sequences); ok {
				rows, trials = sequences*(length+1), trials+1
			}
			c.ObserveStep(rows, micros[rows]*time.Microsecond)
		}
		for rows := sequences; rows <= 12; rows += sequences {
			if got, want := c.Step(rows)/c.Step(12), float64(micros[rows])/75; math.Abs(got/want-1) > 0.1 {
				t.Errorf("%d rows of %d sequences cost %.2f of 12, not %.2f", rows, sequences, got, want)
			}
		}
		if t.Log(trials); trials > 60 {
			t.Errorf("%d of 2000 steps were trials", trials)
		}
	}
}

func TestCostsRiseAndStayFiniteWhateverTheClockSays(t *testing.T) {
	const most = 2048
	c := NewCosts(most)
	for step := range 20_000 {
		if step%7 == 0 {
			c.Interrupt()
		}
		elapsed := []time.Duration{0, time.Hour, time.Millisecond, -time.Second, time.Microsecond}[step%5]
		c.ObserveStep(1+step*step%most, elapsed)
		c.ObserveHead(elapsed)
	}
	for rows := 1; rows <= most; rows++ {
		if low, high := c.Step(rows), c.Step(rows+1); !(0 < low && low < high && high < math.MaxFloat64 && c.Head() > 0) {
			t.Fatalf("%d rows cost %g, one more %g, and the head %g", rows, low, high, c.Head())
		}
	}
}
