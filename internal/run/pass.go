package run

import (
	"fmt"

	"thimble/internal/backend"
	"thimble/internal/graph"
	"thimble/internal/offheap"
	"thimble/internal/plan"
)

// pass is a compiled schedule.
type pass struct {
	stages                []stage
	input, hidden, logits port
}

type stage struct {
	copies   []transfer
	launches []launch
}

type launch struct {
	device  *device
	program backend.Program
}

// port is the host's view of a value: the value itself on a device that shares the host's memory, else a copy.
type port struct {
	span   backend.Span
	shape  graph.Shape
	host   []byte
	staged bool
}

type transfer struct {
	from port
	to   backend.Span
}

func (r *Runner) compile(p *plan.Plan, s *plan.Schedule) (*pass, error) {
	c := compiler{Runner: r, plan: p, schedule: s, shared: map[graph.Shape][]byte{}}
	compiled := &pass{input: c.port(s.Input, nil), hidden: c.port(s.Hidden, nil), logits: c.port(s.Logits, nil)}
	for _, planned := range s.Stages {
		var next stage
		for _, move := range planned.Copies {
			next.copies = append(next.copies, transfer{from: c.port(move.From, c.shared), to: c.memory(move.To.Device).Value(move.To.Value)})
		}
		for _, part := range planned.Segments {
			d := r.devices[part.Device]
			segment := backend.Segment{Nodes: part.Nodes, Shapes: s.Shapes, MaxRows: p.MaxRows, MaxOutputs: p.MaxOutputs}
			program, err := d.Compile(segment, c.memory(part.Device))
			if err != nil {
				return nil, fmt.Errorf("device %s cannot run this model: %w", d.Name, err)
			}
			next.launches = append(next.launches, launch{d, program})
		}
		compiled.stages = append(compiled.stages, next)
	}
	return compiled, c.err
}

type compiler struct {
	*Runner
	plan     *plan.Plan
	schedule *plan.Schedule
	shared   map[graph.Shape][]byte // staging for copies, which run one at a time
	err      error
}

func (c *compiler) memory(device int) memory {
	return memory{device: c.devices[device], index: device, plan: c.plan, schedule: c.schedule}
}

// port takes staging memory from shared, if that is not nil.
func (c *compiler) port(site plan.Site, shared map[graph.Shape][]byte) port {
	if site.Value == graph.None || c.err != nil {
		return port{}
	}
	p := port{span: c.memory(site.Device).Value(site.Value), shape: c.schedule.Shapes[site.Value]}
	if c.devices[site.Device].Host {
		p.host = p.span.Host()
		return p
	}
	if p.staged, p.host = true, shared[p.shape]; p.host == nil {
		p.host, c.err = c.staging.reserve(p.span.Bytes)
	}
	if shared != nil {
		shared[p.shape] = p.host
	}
	return p
}

func (p *pass) run(step *graph.Step) error {
	if len(step.Seqs) == 0 {
		return nil
	}
	if p.input.staged {
		if err := p.input.span.Buffer.Upload(p.input.span.Offset, p.input.used(step)); err != nil {
			return err
		}
	}
	for i := range p.stages {
		if err := p.stages[i].run(step); err != nil {
			return err
		}
	}
	if err := p.hidden.fetch(step); err != nil {
		return err
	}
	return p.logits.fetch(step)
}

func (s *stage) run(step *graph.Step) error {
	for i := range s.copies {
		t := &s.copies[i]
		if err := t.from.fetch(step); err != nil {
			return err
		}
		if err := t.to.Buffer.Upload(t.to.Offset, t.from.used(step)); err != nil {
			return err
		}
	}
	for _, l := range s.launches {
		l.program.Launch(step)
	}
	var first error
	for _, l := range s.launches { // every device must be idle before an error returns
		if err := l.device.Wait(); err != nil && first == nil {
			first = fmt.Errorf("device %s failed: %w", l.device.Name, err)
		}
	}
	return first
}

func (p *port) used(step *graph.Step) []byte {
	return p.host[:step.Rows(p.shape.Rows)*plan.RowBytes(p.shape)]
}

func (p *port) fetch(step *graph.Step) error {
	if !p.staged {
		return nil
	}
	return p.span.Buffer.Download(p.span.Offset, p.used(step))
}

func (p *port) row(i int) []float32 {
	return offheap.Floats(p.host[i*plan.RowBytes(p.shape):][:4*p.shape.Width])
}
