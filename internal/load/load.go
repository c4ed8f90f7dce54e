// Package load takes a model from its file to a runner.
package load

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"log/slog"
	"slices"

	"thimble/internal/backend"
	"thimble/internal/gguf"
	"thimble/internal/graph"
	"thimble/internal/model"
	"thimble/internal/plan"
	"thimble/internal/run"
)

// Options size a runner.
type Options struct {
	Model model.Options
	// Context is the tokens that all slots hold together, and ContextPerSlot the most in one.
	// A zero takes the other's value, for one slot or for all; with both zero they are the model's limit.
	Context, ContextPerSlot int
	Slots                   int
	// Rows and Outputs bound a step.
	Rows, Outputs int
	Placement     *plan.Placement
}

// Loaded is a model that is ready to run.
type Loaded struct {
	*run.Runner
	Model          *model.Model
	Plan           *plan.Plan
	ContextPerSlot int
	// Identity tells the state of this model, cache types and rotary settings from any other's.
	Identity [32]byte

	weights *weights
}

// New builds, plans and allocates. The caller closes the file and the devices, after the result.
func New(file *gguf.File, devices []backend.Device, options Options) (*Loaded, error) {
	m, err := model.Build(file, options.Model)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", file.Path, err)
	}
	for _, note := range m.Notes {
		slog.Info(note)
	}
	l := &Loaded{Model: m, Identity: identity(file, m), weights: &weights{file: file}}
	var pages int
	l.ContextPerSlot, pages = fitContext(m, options)
	var descriptions []backend.Description
	for _, d := range devices {
		descriptions = append(descriptions, d.Describe())
	}
	l.Plan, err = plan.New(&m.Model, descriptions, plan.Options{
		MaxRows: options.Rows, MaxOutputs: options.Outputs, Slots: options.Slots, Pages: pages, Placement: options.Placement,
	})
	if err != nil {
		return nil, err
	}
	if l.Runner, err = run.New(l.Plan, devices, l.weights.bytes); err != nil {
		return nil, errors.Join(err, l.weights.free())
	}
	return l, nil
}

// Close frees the runner and the weights that were made for it.
func (l *Loaded) Close() error { return errors.Join(l.Runner.Close(), l.weights.free()) }

func fitContext(m *model.Model, o Options) (perSlot, pages int) {
	perSlot = cmp.Or(o.ContextPerSlot, o.Context, m.ContextLimit)
	if perSlot > m.ContextLimit {
		slog.Warn(fmt.Sprintf("a request can hold only %d tokens, the model's limit, and not %d; to lift it add --rope-scaling yarn --rope-scale %.3f --yarn-orig-ctx %d",
			m.ContextLimit, perSlot, float64(perSlot)/float64(m.TrainedContext)+0.0005, m.TrainedContext))
		perSlot = m.ContextLimit
	}
	pages = graph.PagesFor(cmp.Or(o.Context, perSlot))
	if o.ContextPerSlot > 0 && (o.Context == 0 || o.Slots*o.ContextPerSlot <= o.Context) { // each slot's share is its own
		pages = max(pages, o.Slots*graph.PagesFor(perSlot))
	}
	return perSlot, pages
}

func identity(file *gguf.File, m *model.Model) [32]byte {
	text := fmt.Appendf(nil, "%x", file.Fingerprint())
	nodes := m.Trunk.Nodes
	if m.Draft != nil {
		nodes = slices.Concat(nodes, m.Draft.Nodes)
	}
	for _, n := range nodes {
		switch op := n.Op.(type) {
		case *graph.StoreKV:
			text = fmt.Append(text, op.Keys.Type, op.Values.Type)
		case *graph.Rotary:
			for _, frequency := range op.Frequencies {
				text = fmt.Appendf(text, " %.12g", frequency)
			}
			text = fmt.Append(text, op.Magnitude)
		}
	}
	return sha256.Sum256(text)
}
