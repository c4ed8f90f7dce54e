package cuda

import (
	"bytes"

	"thimble/internal/backend/cuda/kernels"
)

// Connect lets cards write to each other's memory, in groups in which every pair can, and passes a test of it.
func Connect(cards []*Card) {
	for i, first := range cards {
		group := []*Card{first}
		for _, other := range cards[i+1:] {
			if first.peerGroup+other.peerGroup == 0 && joins(other, group) {
				group = append(group, other)
			}
		}
		for _, member := range group {
			if len(group) > 1 {
				member.peerGroup = i + 1
			}
		}
	}
}

func joins(card *Card, group []*Card) bool {
	for _, member := range group {
		if !card.reaches(member) || !member.reaches(card) {
			return false
		}
	}
	return true
}

func (c *Card) reaches(peer *Card) bool {
	can, err := c.CanReach(peer.Device)
	return err == nil && can && c.context.EnablePeer(peer.context) == nil && c.writesReach(peer)
}

// writesReach checks that a kernel's writes arrive in a peer's memory: some boards offer peer access and drop them.
func (c *Card) writesReach(peer *Card) bool {
	const width = 256
	kernel, err := c.kernel(kernels.RowsModule, "row_program")
	if err != nil {
		return false
	}
	// No step has begun, so its memory is free.
	target := &buffer{card: peer, at: peer.step.service}
	args := &kernels.RowProgram{Count: 1}
	args.Instructions[0] = kernels.Instruction{Code: kernels.CodeFill, Out: rowsAt(target.at, width), Scalar: 2}
	if target.Discard(0, 4*width) != nil {
		return false
	}
	launch(c, kernel, [3]int{1, 1, 1}, kernels.FewRowsThreads, args)
	got := make([]byte, 4*width)
	return c.Wait() == nil && target.Download(0, got) == nil && bytes.Equal(got, bytes.Repeat([]byte{0, 0, 0, 0x40}, width))
}
