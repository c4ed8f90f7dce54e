package engine

import (
	"context"
	"errors"
	"time"
)

// SlotStatus is a slot as of the last step.
type SlotStatus struct {
	ID      int
	Context int  // the most tokens that it may hold
	Busy    bool // it serves a request
	// Task numbers the slot's current or last request, from 1.
	Task int
	// PromptTokens, CachedTokens and GeneratedTokens describe that request; Tokens counts the positions computed so far.
	PromptTokens, CachedTokens, GeneratedTokens, Tokens int
	// Remaining is how many more tokens the request may generate.
	Remaining int
	// Speculative says that the slot drafts tokens.
	Speculative bool
}

// SlotFile describes a slot that was saved or restored.
type SlotFile struct {
	Tokens  int
	Bytes   int64
	Elapsed time.Duration
}

// Engine serves requests on one model.
type Engine struct{}

// Stream carries one reply's events to one reader.
type Stream struct{}

var errUnfinished = errors.New("the step loop is not written yet")

// New starts the step loop.
func New(Runner, Vocabulary, Options) (*Engine, error) { return nil, errUnfinished }

// Close ends the requests that are left with ErrClosed, and saves the prompt cache.
func (*Engine) Close() error { return errUnfinished }

// Submit queues a request. Cancel it through ctx.
func (*Engine) Submit(context.Context, Request) (*Stream, error) { return nil, errUnfinished }

// Slots never waits for the step loop.
func (*Engine) Slots() []SlotStatus { return nil }

// Queued is the number of requests that wait for a slot.
func (*Engine) Queued() int { return 0 }

// Health is nil while the engine can serve.
func (*Engine) Health() error { return errUnfinished }

// SaveSlot writes the slot's last conversation to a file.
func (*Engine) SaveSlot(ctx context.Context, id int, name string) (SlotFile, error) {
	return SlotFile{}, errUnfinished
}

// RestoreSlot reads a file that SaveSlot wrote.
func (*Engine) RestoreSlot(ctx context.Context, id int, name string) (SlotFile, error) {
	return SlotFile{}, errUnfinished
}

// EraseSlot forgets the slot's last conversation.
func (*Engine) EraseSlot(ctx context.Context, id int) (tokens int, err error) {
	return 0, errUnfinished
}

// Ready receives when Drain has something new.
func (*Stream) Ready() <-chan struct{} { return nil }

// Drain returns the events so far, which hold until the next call. The reply is over after an event with a
// Result, or an error; events that come with an error precede it.
func (*Stream) Drain() ([]Event, error) { return nil, errUnfinished }
