// Package draft decides what to draft and how much: the length with the most expected tokens for its measured time.
package draft

import (
	"math"
	"time"
)

const (
	// Until they are measured, a further row and a pass of the head are taken to cost these shares of a step.
	// They are low, so that longer drafts get tried.
	firstRowCost, firstHeadCost = 0.15, 0.1
	// An outlier, such as a step that lost its core, moves an estimate no more than this factor would.
	largestSurprise = 1.3
)

// Costs learns how long steps take. Machines and contexts change speed, so it learns the ratios between row counts
// from neighbouring steps, and their common level from all steps.
type Costs struct {
	extra []float64 // by rows: what that row adds, where one row costs 1
	pairs []int     // by rows: how often extra was corrected
	level float64   // seconds for one row
	head  float64

	lastRows    int
	lastSeconds float64
}

// NewCosts covers steps of up to that many rows.
func NewCosts(rows int) *Costs {
	c := &Costs{extra: make([]float64, rows+2), pairs: make([]int, rows+2), head: firstHeadCost}
	for i := range c.extra {
		c.extra[i] = firstRowCost
	}
	c.extra[0], c.extra[1] = 0, 1
	return c
}

// Step is the cost of a step with that many rows.
func (c *Costs) Step(rows int) (cost float64) {
	for _, extra := range c.extra[:rows+1] {
		cost += extra
	}
	return cost
}

// Head is the cost of one pass of the MTP head.
func (c *Costs) Head() float64 { return c.head }

func tame(ratio float64) float64 { return min(max(ratio, 1/largestSurprise), largestSurprise) }

// ObserveStep learns from a step that only decoded.
func (c *Costs) ObserveStep(rows int, elapsed time.Duration) {
	seconds := max(elapsed.Seconds(), 1e-9)
	if c.lastRows != 0 && c.lastRows != rows {
		low, high, ratio := c.lastRows, rows, seconds/c.lastSeconds
		if low > high {
			low, high, ratio = high, low, 1/ratio
		}
		missing := c.Step(high) * (tame(ratio*c.Step(low)/c.Step(high)) - 1) / float64(high-low)
		for row := low + 1; row <= high; row++ {
			c.pairs[row]++
			c.extra[row] = max(0.01, c.extra[row]+missing/math.Min(float64(c.pairs[row]+1), 12))
		}
	}
	if level := seconds / c.Step(rows); c.lastRows == 0 {
		c.level = level
	} else {
		c.level += c.level * (tame(level/c.level) - 1) / 2
	}
	c.lastRows, c.lastSeconds = rows, seconds
}

// Interrupt says that the next step cannot be compared with the last.
func (c *Costs) Interrupt() { c.lastRows = 0 }

// ObserveHead learns from one pass of the MTP head.
func (c *Costs) ObserveHead(elapsed time.Duration) {
	if c.lastRows != 0 {
		c.head += c.head * (min(elapsed.Seconds()/c.level/c.head, 3) - 1) / 8
		c.head = max(c.head, 0.001)
	}
}
