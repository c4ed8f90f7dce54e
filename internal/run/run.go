// Package run executes a plan: it holds the devices' memory and programs, checks each step and launches it.
package run

import (
	"errors"
	"fmt"

	"thimble/internal/backend"
	"thimble/internal/graph"
	"thimble/internal/plan"
)

// Limits are the sizes that a Runner was built for.
type Limits struct {
	// Rows and Outputs bound a step of either graph.
	Rows, Outputs int
	// Slots is the number of sequences, and Pages the size of the pool that they share.
	Slots, Pages int
	// Vocabulary is the length of a row of logits, and Width that of a hidden state.
	Vocabulary, Width int
	// Draft says that there is a draft graph.
	Draft bool
}

// Weights gives a weight's bytes in the host's memory, where they stay until the Runner is closed.
type Weights func(*graph.Weight) ([]byte, error)

// Runner computes steps and holds their state. One goroutine at a time uses it.
type Runner struct {
	limits       Limits
	devices      []*device
	trunk, draft *pass
	pages, slots units
	checker      *checker
	staging      *staging
}

// New allocates a plan on the devices that it was made for. The caller closes the devices, after the Runner.
func New(p *plan.Plan, devices []backend.Device, weights Weights) (*Runner, error) {
	if len(devices) != len(p.Devices) {
		return nil, fmt.Errorf("the plan is for %d devices, not %d", len(p.Devices), len(devices))
	}
	r := &Runner{limits: limitsOf(p), staging: &staging{}}
	r.checker = newChecker(r.limits)
	if err := r.build(p, devices, weights); err != nil {
		return nil, errors.Join(err, r.Close())
	}
	return r, nil
}

func limitsOf(p *plan.Plan) Limits {
	limits := Limits{Rows: p.MaxRows, Outputs: p.MaxOutputs, Slots: p.Slots, Pages: p.Pages, Draft: p.Draft != nil}
	limits.Vocabulary = p.Trunk.Shapes[p.Trunk.Logits.Value].Width
	embedding := p.Trunk.Stages[0].Segments[0].Nodes[0]
	limits.Width = p.Trunk.Shapes[embedding.Out].Width
	return limits
}

func (r *Runner) build(p *plan.Plan, devices []backend.Device, weights Weights) (err error) {
	for i, share := range p.Devices {
		r.devices = append(r.devices, newDevice(devices[i]))
		if err := r.devices[i].fill(share, weights); err != nil {
			return err
		}
	}
	r.pages.kind, r.pages.count = "page", p.Pages
	r.slots.kind, r.slots.count = "slot", p.Slots
	for _, state := range p.States {
		d := r.devices[state.Device]
		if d.states[state.State], err = d.alloc(state.Bytes); err != nil {
			return err
		}
		switch state.State.(type) {
		case *graph.Cache:
			r.pages.add(d.states[state.State].Buffer, state.UnitBytes())
		case *graph.Recurrent:
			r.slots.add(d.states[state.State].Buffer, state.UnitBytes())
		}
	}
	if r.trunk, err = r.compile(p, p.Trunk); err != nil || p.Draft == nil {
		return err
	}
	r.draft, err = r.compile(p, p.Draft)
	return err
}

// Limits returns the sizes that steps must keep to.
func (r *Runner) Limits() Limits { return r.limits }

// Trunk checks a step and computes it.
func (r *Runner) Trunk(step *graph.Step) error {
	if err := r.checker.check(step); err != nil {
		return err
	}
	if err := r.checker.replay(step); err != nil {
		return err
	}
	return r.trunk.run(step)
}

// Logits is the row for one of the last trunk step's Outputs, valid until the next. The caller may change it.
func (r *Runner) Logits(output int) []float32 { return r.trunk.logits.row(output) }

// Hidden is a row's state after the final norm, valid until the next trunk step. It needs a draft graph.
func (r *Runner) Hidden(row int) []float32 { return r.trunk.hidden.row(row) }

// DraftInput is where the caller puts a row's hidden state before Draft. No step overwrites it.
func (r *Runner) DraftInput(row int) []float32 { return r.draft.input.row(row) }

// Draft checks a step and runs the draft graph, which has no recurrent state and so ignores Replay and Drafts.
func (r *Runner) Draft(step *graph.Step) error {
	if r.draft == nil {
		return errors.New("the model was loaded without a draft head")
	}
	if err := r.checker.check(step); err != nil {
		return err
	}
	return r.draft.run(step)
}

// DraftLogits is the row for one of the last draft step's Outputs, valid until the next.
func (r *Runner) DraftLogits(output int) []float32 { return r.draft.logits.row(output) }

// DraftHidden is the hidden state for one of the last draft step's Outputs, valid until the next.
func (r *Runner) DraftHidden(output int) []float32 { return r.draft.hidden.row(output) }

// Close frees all that the Runner allocated. Closing twice is harmless.
func (r *Runner) Close() error {
	errs := []error{r.staging.free()}
	for _, d := range r.devices {
		errs = append(errs, d.free())
	}
	r.checker.closed = true
	r.pages.count, r.slots.count = 0, 0
	return errors.Join(errs...)
}
