package run

import (
	"encoding/binary"
	"errors"
	"fmt"

	"thimble/internal/backend"
	"thimble/internal/graph"
	"thimble/internal/offheap"
	"thimble/internal/plan"
)

// device is a backend.Device with what the plan puts on it.
type device struct {
	backend.Device
	backend.Description

	arena   backend.Span
	weights map[*graph.Weight]backend.Span
	states  map[graph.State]backend.Span
	tables  map[*graph.Experts]backend.Span
	owned   []backend.Buffer
}

func newDevice(d backend.Device) *device {
	return &device{
		Device: d, Description: d.Describe(),
		weights: map[*graph.Weight]backend.Span{},
		states:  map[graph.State]backend.Span{},
		tables:  map[*graph.Experts]backend.Span{},
	}
}

func (d *device) alloc(bytes int) (backend.Span, error) {
	buffer, err := d.Alloc(bytes)
	if err != nil {
		return backend.Span{}, fmt.Errorf("device %s: %w; lower --ctx-size, --parallel or --ubatch-size", d.Name, err)
	}
	d.owned = append(d.owned, buffer)
	return backend.Span{Buffer: buffer, Bytes: bytes}, nil
}

func (d *device) fill(share *plan.Device, weights Weights) (err error) {
	if d.arena, err = d.alloc(share.ArenaBytes); err != nil {
		return err
	}
	for _, w := range share.Weights {
		data, err := weights(w.Weight)
		if err != nil {
			return err
		}
		if len(data) != w.Bytes() {
			return fmt.Errorf("tensor %s has %d bytes, not %d", w.Name, len(data), w.Bytes())
		}
		if d.weights[w.Weight], err = d.hold(w, data); err != nil {
			return err
		}
	}
	for _, table := range share.Tables {
		data, err := binary.Append(nil, binary.NativeEndian, table.Slots)
		if err != nil {
			return err
		}
		if d.tables[table.Experts], err = d.upload(data); err != nil {
			return err
		}
	}
	return nil
}

// hold makes a weight readable by the device; the host reads it where it is.
func (d *device) hold(w plan.Weight, data []byte) (backend.Span, error) {
	if d.Host {
		return backend.Span{Buffer: backend.BorrowHost(data), Bytes: len(data)}, nil
	}
	if w.Held == nil {
		return d.upload(data)
	}
	size := w.SlabBytes()
	span, err := d.alloc(len(w.Held) * size)
	for slot := 0; slot < len(w.Held) && err == nil; slot++ {
		err = span.Buffer.Upload(slot*size, data[w.Held[slot]*size:][:size])
	}
	return span, err
}

func (d *device) upload(data []byte) (backend.Span, error) {
	span, err := d.alloc(len(data))
	if err != nil {
		return span, err
	}
	return span, span.Buffer.Upload(0, data)
}

func (d *device) free() error {
	var errs []error
	for _, buffer := range d.owned {
		errs = append(errs, buffer.Free())
	}
	d.owned = nil
	return errors.Join(errs...)
}

// memory is a device's backend.Memory for one graph.
type memory struct {
	*device
	index    int
	plan     *plan.Plan
	schedule *plan.Schedule
}

func (m memory) Value(v graph.Value) backend.Span {
	offset := m.schedule.Offsets[plan.Site{Value: v, Device: m.index}]
	return backend.Span{Buffer: m.arena.Buffer, Offset: offset, Bytes: m.plan.ValueBytes(m.schedule.Shapes[v])}
}

func (m memory) Weight(w *graph.Weight) backend.Span        { return m.weights[w] }
func (m memory) State(s graph.State) backend.Span           { return m.states[s] }
func (m memory) ExpertTable(op *graph.Experts) backend.Span { return m.tables[op] }

// staging is host memory for data on its way to or from a device.
type staging struct{ reserved [][]byte }

func (s *staging) reserve(bytes int) ([]byte, error) {
	data, err := offheap.Reserve(bytes)
	s.reserved = append(s.reserved, data)
	return data, err
}

func (s *staging) free() error {
	var errs []error
	for _, data := range s.reserved {
		errs = append(errs, offheap.Release(data))
	}
	s.reserved = nil
	return errors.Join(errs...)
}
