package prefix

import (
	"errors"
	"io"

	"thimble/internal/offheap"
	"thimble/internal/state"
)

// Export writes a slot's last conversation, each page before its checkpoints, and returns its length.
func (t *Tree) Export(slot int, w io.Writer) (int, error) {
	defer t.trim()
	h := t.holders[slot]
	checkpoints := h.checkpoints()
	for _, n := range h.tip.path() {
		r, data := n.record(), t.read(n)
		if data == nil {
			return 0, errors.New("a page of the conversation was lost on disk")
		}
		r.Tokens = r.Tokens[:min(len(r.Tokens), h.length-n.start)]
		if err := t.Write(w, r, data); err != nil {
			return 0, err
		}
		for ; len(checkpoints) > 0 && checkpoints[0].node == n; checkpoints = checkpoints[1:] {
			if c := checkpoints[0]; t.fetch(c) {
				if err := t.Write(w, c.record(), c.ram); err != nil {
					return 0, err
				}
			}
		}
	}
	return h.length, t.err
}

// Import adds what Export wrote to the tree, as a slot's last conversation. What precedes any damage is kept.
func (t *Tree) Import(slot int, r io.Reader) (int, error) {
	t.clock++
	tip := t.root
	defer t.trim()
	for {
		record, read, err := t.Read(r)
		if errors.Is(err, io.EOF) && tip == t.root {
			return 0, state.ErrDamaged
		}
		if errors.Is(err, io.EOF) {
			t.holders[slot] = holder{tip, tip.end(), t.clock}
			t.holdInPool(tip)
			return tip.end(), t.err
		}
		if err != nil {
			return 0, err
		}
		payload, err := offheap.Reserve(t.PayloadBytes(record.Kind))
		if err == nil {
			err = read(payload)
		}
		if err == nil {
			tip, payload, err = t.adopt(tip, record, payload)
		}
		if err = errors.Join(err, offheap.Release(payload)); err != nil {
			return 0, err
		}
	}
}

// adopt returns the payload if the tree has that record already.
func (t *Tree) adopt(tip *node, r state.Record, payload []byte) (*node, []byte, error) {
	parent, key := tip, t.Identity
	switch {
	case tip != t.root && r.Kind == state.Page && tip.full():
		key = tip.record().Key()
	case tip != t.root && r.Kind != state.Page:
		parent, key = tip.parent, tip.record().Parent
	case tip != t.root:
		return tip, payload, state.ErrDamaged
	}
	if r.Parent != key {
		return tip, payload, state.ErrDamaged
	}
	n, place := t.insert(parent, r)
	if n == nil {
		return tip, payload, state.ErrDamaged
	}
	if r.Kind == state.Page {
		tip = n
	}
	if n.lastUsed = t.clock; place.ram == nil && (r.Kind != state.Page || n.page == noPage) {
		place.ram, payload = payload, nil
	}
	return tip, payload, nil
}

// holdInPool moves a conversation into the pool as far as it fits, where no budget can drop it.
func (t *Tree) holdInPool(tip *node) {
	l := &Lease{}
	for _, n := range tip.path() {
		if n.pins == 0 && t.Room() == 0 {
			break
		}
		t.pin(l, n)
	}
	missing := l.outsidePool()
	for _, n := range l.nodes {
		if n.page == noPage {
			t.bringToPool(n, missing)
			missing--
		}
	}
	t.unpinFrom(l, 0)
}
