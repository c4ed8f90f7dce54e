package chat

import (
	"fmt"
	"slices"

	"thimble/internal/engine"
	"thimble/internal/grammar"
	"thimble/internal/tokenizer"
)

// grammarWriter is what the grammars of one request's tools share.
type grammarWriter struct {
	vocabulary *tokenizer.Tokenizer
	budget     *grammar.Budget
}

// spell matches a text in which special tokens are spelled out.
func (w *grammarWriter) spell(text string) *grammar.Expr {
	var parts []*grammar.Expr
	for plain, special := range w.vocabulary.Specials(text, true) {
		if parts = append(parts, grammar.Literal(plain)); special != tokenizer.None {
			parts = append(parts, grammar.Token(special))
		}
	}
	return grammar.Seq(parts...)
}

// CallGrammar matches one or more calls to the tools. The warnings name what it cannot enforce.
func (t *Template) CallGrammar(tools []Function, oneCall bool) (calls *grammar.Expr, warnings []string, err error) {
	f, bodies := t.family, make([]*grammar.Expr, len(tools))
	w := &grammarWriter{t.vocabulary, new(grammar.Budget)}
	for i, tool := range tools {
		var relaxed []string
		if bodies[i], relaxed, err = f.callGrammar(tool, w); err != nil {
			return nil, nil, fmt.Errorf("tool %.80q: %w", tool.Name, err)
		}
		for _, warning := range relaxed {
			warnings = append(warnings, fmt.Sprintf("tool %.80q: %s", tool.Name, warning))
		}
	}
	call := grammar.Seq(w.spell(f.callOpen), grammar.Choice(bodies...), w.spell(f.callClose))
	if oneCall || !t.Abilities.ParallelCalls {
		return call, warnings, nil
	}
	return grammar.Seq(call, grammar.Repeat(grammar.Seq(grammar.Literal(f.callGap), call), 0, grammar.Unbounded)), warnings, nil
}

// CallOpener is the token that starts a call, or tokenizer.None.
func (t *Template) CallOpener() int32 { return t.vocabulary.SpecialAt(t.family.callOpen, true) }

// Thinking tells the engine how to follow and close a thought, which it ends with lastWords. It is nil if the reply can have
// none, or if the tags are not tokens.
func (t *Template) Thinking(stage Stage, budget int, lastWords string) *engine.Thinking {
	v, f := t.vocabulary, t.family
	if stage == Answering || !t.Abilities.Thinking || !t.tags.real {
		return nil
	}
	if lastWords != "" {
		lastWords = "\n" + lastWords
	}
	end := v.SpecialAt(f.thoughtClose, true)
	thinking := &engine.Thinking{
		Started: stage == Thinking, Open: v.SpecialAt(f.thoughtOpen, true), End: end, Budget: budget,
		Close: slices.Concat(v.EncodePlain(nil, lastWords+"\n"), []int32{end}, v.EncodePlain(nil, f.thoughtGap)),
	}
	if opener := t.CallOpener(); opener != tokenizer.None {
		thinking.Calls = []int32{opener}
	}
	return thinking
}
