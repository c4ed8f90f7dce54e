// Package eval measures how well a model predicts a text, and how far other settings move its predictions.
package eval

import (
	"context"
	"fmt"
	"math"
	"slices"

	"thimble/internal/graph"
)

// StepRows is the rows and outputs that each runner must take in a step.
const StepRows = 128

// Runner is the part of *run.Runner that an evaluation uses. It needs one slot, and pages for a window.
type Runner interface {
	Trunk(*graph.Step) error
	Logits(output int) []float32
	ClearState(slot int) error
}

// Score compares one runner with the text and with the first runner.
type Score struct {
	Tokens               int
	surprise, divergence float64
	agreements           int
}

// Perplexity is e to the mean surprise of the text's tokens.
func (s Score) Perplexity() float64 { return math.Exp(s.surprise / float64(s.Tokens)) }

// Divergence is the mean of KL(first ‖ this), in nats.
func (s Score) Divergence() float64 { return s.divergence / float64(s.Tokens) }

// Agreement is the share of places at which both have the same likeliest token.
func (s Score) Agreement() float64 { return float64(s.agreements) / float64(s.Tokens) }

// Run scores the second half of each window, for which the first is the context. The runners go side by side,
// so no logits are kept. After each step, progress hears how many tokens are done.
func Run(ctx context.Context, runners []Runner, windows [][]int32, progress func(done int)) ([]Score, error) {
	scores, done := make([]Score, len(runners)), 0
	for _, window := range windows {
		seq := graph.Seq{}
		for page := range graph.PagesFor(len(window)) {
			seq.Pages = append(seq.Pages, int32(page))
		}
		for tokens := range slices.Chunk(window, StepRows) {
			seq.Rows = len(tokens)
			step := &graph.Step{Tokens: tokens, Seqs: []graph.Seq{seq}}
			for row := range tokens {
				if position := seq.Pos + row; position >= len(window)/2 && position < len(window)-1 {
					step.Outputs = append(step.Outputs, int32(row))
				}
			}
			for i, r := range runners {
				if err := compute(ctx, r, step); err != nil {
					return nil, err
				}
				for output, row := range step.Outputs {
					scores[i].add(runners[0].Logits(output), r.Logits(output), window[seq.Pos+int(row)+1])
				}
			}
			seq.Pos, done = seq.Pos+len(tokens), done+len(tokens)
			progress(done)
		}
	}
	return scores, nil
}

func compute(ctx context.Context, r Runner, step *graph.Step) error {
	if ctx.Err() != nil {
		return ctx.Err()
	}
	if step.Seqs[0].Pos == 0 {
		if err := r.ClearState(0); err != nil {
			return err
		}
	}
	if err := r.Trunk(step); err != nil {
		return err
	}
	for output := range step.Outputs {
		if !toLogProbabilities(r.Logits(output)) {
			return fmt.Errorf("the model gave logits that are not numbers, near position %d", step.Seqs[0].Pos)
		}
	}
	return nil
}

func toLogProbabilities(logits []float32) bool {
	top, sum := slices.Max(logits), 0.0
	for _, logit := range logits {
		sum += math.Exp(float64(logit - top))
	}
	offset := float64(top) + math.Log(sum)
	for i, logit := range logits {
		logits[i] = float32(float64(logit) - offset)
	}
	return !math.IsNaN(sum)
}

func (s *Score) add(base, own []float32, next int32) {
	s.Tokens, s.surprise = s.Tokens+1, s.surprise-float64(own[next])
	if slices.Index(base, slices.Max(base)) == slices.Index(own, slices.Max(own)) {
		s.agreements++
	}
	for i, logProbability := range base {
		if logProbability != own[i] {
			s.divergence += math.Exp(float64(logProbability)) * float64(logProbability-own[i])
		}
	}
}
