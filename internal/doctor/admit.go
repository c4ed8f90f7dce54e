// Package doctor proves the kernels on the user's own cards, against the reference device: those that a model needs
// before it first runs there, and all of them for a report.
package doctor

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"

	"thimble/internal/backend/cuda"
)

// Admit opens a card with its tuning, unless its plain kernels give wrong results. It checks only what earlier
// starts have not, and times the card until one has found it quiet.
func Admit(ctx context.Context, found cuda.Found, needs Needs) (*cuda.Card, error) {
	card, err := cuda.Open(found, cuda.Options{})
	if err != nil {
		return nil, err
	}
	r, checks := readRecord(found), checksOf(needs.trials())
	// A tensor-core kernel that crashes ends a round, and the next goes on without its path.
	for timing := !r.measured() || r.Busy; timing || len(r.pending(checks)) > 0; timing = false {
		if timing {
			err = r.measure(card, needs.Weights...)
		}
		if err == nil {
			err = r.complete(ctx, card, checks)
		}
		// Closing frees what the checks left on the card, so that the first plan is like all later ones.
		if err = errors.Join(err, card.Close()); err != nil {
			return nil, fmt.Errorf("%s (%s): %w", found.ID, found.Name, err)
		}
		if card, err = cuda.Open(found, cuda.Options{}); err != nil {
			return nil, err
		}
	}
	if f := r.failure(plain); f != nil {
		return nil, errors.Join(fmt.Errorf("%s (%s) is refused, since it failed the check of %v; undo any overclocking or update the driver, then run `thimble doctor`, which checks it anew",
			found.ID, found.Name, f), card.Close())
	}
	for _, p := range []path{tensorProducts, tensorAttention} {
		if f := r.failure(p); f != nil {
			slog.Warn(fmt.Sprintf("WRONG RESULTS from %s on %s (%s), so slower plain kernels are used; please report the output of `thimble doctor`", p, found.ID, found.Name), "check", f.String())
		}
	}
	card.Tuning = r.tuning()
	return card, nil
}

func (r *record) pending(checks []check) []check {
	return slices.DeleteFunc(slices.Clone(checks), func(c check) bool { return !r.takes(c.path) || slices.Contains(r.Passed, c.String()) })
}

func (r *record) complete(ctx context.Context, card *cuda.Card, checks []check) error {
	defer r.save(card.Found)
	card.Tuning = r.tuning()
	_, err := r.examine(ctx, card, r.pending(checks), func(card string, done, total int, work string) {
		if done == 0 {
			slog.Info("checking kernels against the CPU, once", "device", card, "checks", total)
		}
		slog.Debug("checking " + work)
	})
	return err
}
