// Package progress shows how far long work has come: a bar on a terminal, occasional lines elsewhere.
package progress

import (
	"fmt"
	"io"
	"os"
	"sync"
	"time"

	"github.com/vbauerster/mpb/v8"
	"github.com/vbauerster/mpb/v8/decor"
	"golang.org/x/term"
)

// A log gets a line for each tenth of the work, within these bounds.
const (
	shortestGap = 2 * time.Second
	longestGap  = 30 * time.Second
)

// Bar follows one piece of work, counted in bytes. It is safe for concurrent use.
type Bar struct {
	w     io.Writer
	label string
	total int64
	now   func() time.Time

	screen *mpb.Progress // nil unless w is a terminal
	bar    *mpb.Bar

	mu      sync.Mutex
	done    int64
	first   mark // where this run began, so that resumed bytes do not count as speed
	printed mark
	ended   bool
}

type mark struct {
	at   time.Time
	done int64
}

// New starts a bar. A nil writer shows nothing.
func New(w io.Writer, label string, total int64) *Bar {
	if w == nil {
		w = io.Discard
	}
	b := &Bar{w: w, label: label, total: total, now: time.Now}
	if f, ok := w.(*os.File); ok && term.IsTerminal(int(f.Fd())) && os.Getenv("TERM") != "dumb" {
		b.screen = mpb.New(mpb.WithOutput(w), mpb.WithWidth(24))
		b.bar = b.screen.AddBar(total,
			mpb.PrependDecorators(decor.Name(tail(label, 36))),
			mpb.AppendDecorators(decor.Any(func(decor.Statistics) string {
				b.mu.Lock()
				defer b.mu.Unlock()
				return b.status()
			})))
	}
	return b
}

// Set records that done bytes are behind. The count may go back, as when a download starts over.
func (b *Bar) Set(done int64) {
	b.record(done)
	if b.bar != nil {
		b.bar.SetCurrent(done)
	}
}

func (b *Bar) record(done int64) {
	b.mu.Lock()
	defer b.mu.Unlock()
	here := mark{b.now(), done}
	if b.first.at.IsZero() || done < b.done {
		b.first = here
	}
	b.done = done
	if b.screen != nil || b.ended || done >= b.total {
		return
	}
	gap := here.at.Sub(b.printed.at)
	if gap >= longestGap || gap >= shortestGap && done-b.printed.done >= b.total/10 {
		b.printed = here
		fmt.Fprintf(b.w, "%s: %s\n", b.label, b.status())
	}
}

// Done ends the bar where it stands, finished or not. Later calls do nothing.
func (b *Bar) Done() {
	b.mu.Lock()
	ended := b.ended
	b.ended = true
	if !ended && b.screen == nil && b.done >= b.total {
		fmt.Fprintf(b.w, "%s: %s\n", b.label, b.status())
	}
	b.mu.Unlock()
	if !ended && b.screen != nil {
		b.bar.Abort(false)
		b.screen.Wait()
	}
}

func (b *Bar) status() string {
	percent := int64(100)
	if b.done < b.total {
		percent = 100 * b.done / b.total
	}
	text := fmt.Sprintf("%d%% of %s", percent, Size(b.total))
	seconds := b.now().Sub(b.first.at).Seconds()
	if b.done == b.first.done || seconds < 0.5 {
		return text
	}
	rate := float64(b.done-b.first.done) / seconds
	text += fmt.Sprintf(", %s/s", Size(int64(rate)))
	if b.done < b.total {
		const week = 7 * 24 * 3600
		left := min(float64(b.total-b.done)/rate+0.5, week)
		text += fmt.Sprintf(", %s left", time.Duration(left)*time.Second)
	}
	return text
}

// Size spells a byte count in decimal units, as the hub does.
func Size(bytes int64) string {
	switch n := float64(bytes); {
	case n >= 1e9:
		return fmt.Sprintf("%.1f GB", n/1e9)
	case n >= 1e6:
		return fmt.Sprintf("%.1f MB", n/1e6)
	case n >= 1e3:
		return fmt.Sprintf("%.1f kB", n/1e3)
	}
	return fmt.Sprintf("%d B", bytes)
}

// tail keeps the end of a long label, where file names differ, so that the figures fit on the line.
func tail(label string, width int) string {
	if runes := []rune(label); len(runes) > width {
		return "..." + string(runes[len(runes)-width+3:])
	}
	return label
}
