// Package engine runs the step loop: it batches requests over a model's slots, drafts and verifies tokens, and
// reuses what earlier requests computed.
package engine

import (
	"time"

	"thimble/internal/sample"
)

// Request asks for one completion.
type Request struct {
	Prompt []int32
	// Boundaries are the prompt positions at which messages start, ascending: good places for checkpoints.
	Boundaries []int
	// MaxTokens is clamped to the room left in the context; negative sets no other limit, and 0 only reads the prompt.
	MaxTokens int
	Sampling  sample.Params
	Stop      []string
	// IgnoreEOS bans the tokens that end a reply.
	IgnoreEOS bool
	// Logprobs asks for each token's log-probability, with that of the TopLogprobs likeliest.
	Logprobs    bool
	TopLogprobs int
	// NoCache computes the whole prompt, and keeps nothing of it.
	NoCache bool
	// Slot pins the request to one slot, or is AnySlot.
	Slot int
}

// AnySlot lets the scheduler choose.
const AnySlot = -1

// Event is one piece of a reply. Exactly one field is set.
type Event struct {
	Progress *Progress
	Token    *Token
	Result   *Result // the last event
}

// Progress tells how much of the prompt has been read.
type Progress struct {
	Total, Cached, Processed int // Processed counts the cached tokens too
	Elapsed                  time.Duration
}

// Token is one generated token.
type Token struct {
	ID int32
	// Text is valid UTF-8, and empty while a partial character or a possible stop string is held back.
	Text    string
	Logprob float32
	Top     []sample.Logprob
}

// Finish is why a reply ended.
type Finish uint8

// The ways to finish.
const (
	FinishEOS Finish = iota
	FinishStopString
	FinishLength  // MaxTokens
	FinishContext // the context is full
)

// Result closes a reply.
type Result struct {
	Finish     Finish
	StopString string
	// Text is what was still held back.
	Text string
	Slot int

	CachedTokens, PromptTokens int // reused and computed; their sum is the prompt's length
	GeneratedTokens            int
	Drafted, DraftsAccepted    int
	PromptTime, GenerateTime   time.Duration
}
