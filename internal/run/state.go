package run

import (
	"fmt"

	"thimble/internal/backend"
)

// units are the pages of all caches, or the slots of all recurrent state. A unit has a piece in each buffer.
type units struct {
	kind   string
	count  int
	pieces []piece
	bytes  int
}

type piece struct {
	buffer backend.Buffer
	bytes  int
}

func (u *units) add(buffer backend.Buffer, bytes int) {
	u.pieces = append(u.pieces, piece{buffer, bytes})
	u.bytes += bytes
}

func (u *units) check(index int) error {
	if index < 0 || index >= u.count {
		return fmt.Errorf("%s %d is not one of the %d", u.kind, index, u.count)
	}
	return nil
}

func (u *units) move(index int, data []byte, move func(backend.Buffer, int, []byte) error) error {
	if err := u.check(index); err != nil {
		return err
	}
	if len(data) != u.bytes {
		return fmt.Errorf("a %s has %d bytes, not %d", u.kind, u.bytes, len(data))
	}
	for _, p := range u.pieces {
		if err := move(p.buffer, index*p.bytes, data[:p.bytes]); err != nil {
			return err
		}
		data = data[p.bytes:]
	}
	return nil
}

func (u *units) discard(index int) error {
	if err := u.check(index); err != nil {
		return err
	}
	for _, p := range u.pieces {
		if err := p.buffer.Discard(index*p.bytes, p.bytes); err != nil {
			return err
		}
	}
	return nil
}

// PageBytes is the size of one page of all the caches, the draft graph's included.
// Its layout does not depend on the placement.
func (r *Runner) PageBytes() int { return r.pages.bytes }

// ReadPage fills dst, which has PageBytes.
func (r *Runner) ReadPage(page int32, dst []byte) error {
	return r.pages.move(int(page), dst, backend.Buffer.Download)
}

// WritePage restores what ReadPage gave.
func (r *Runner) WritePage(page int32, src []byte) error {
	return r.pages.move(int(page), src, backend.Buffer.Upload)
}

// DiscardPage zeroes a page and gives its memory back.
func (r *Runner) DiscardPage(page int32) error { return r.pages.discard(int(page)) }

// StateBytes is the size of one slot's recurrent state: 0 for a model that has none.
func (r *Runner) StateBytes() int { return r.slots.bytes }

// ReadState fills dst, which has StateBytes, with the committed state: logged rows are no part of it.
func (r *Runner) ReadState(slot int, dst []byte) error {
	return r.slots.move(slot, dst, backend.Buffer.Download)
}

// WriteState restores what ReadState gave, and empties the slot's log.
func (r *Runner) WriteState(slot int, src []byte) error {
	if err := r.slots.move(slot, src, backend.Buffer.Upload); err != nil {
		return err
	}
	r.checker.logged[slot] = 0
	return nil
}

// ClearState readies a slot for position 0, and gives its memory back.
func (r *Runner) ClearState(slot int) error {
	if err := r.slots.discard(slot); err != nil {
		return err
	}
	r.checker.logged[slot] = 0
	return nil
}
