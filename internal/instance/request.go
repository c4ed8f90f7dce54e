package instance

import (
	"maps"
	"slices"
	"strings"

	"thimble/internal/api"
	"thimble/internal/chat"
	"thimble/internal/engine"
)

// NewRequest has the defaults of the flags and the file.
func (m *Instance) NewRequest() *api.Request {
	s := m.config.Sampling
	return &api.Request{
		Model: m.Info.Name, Chat: chat.Conversation{AddGenerationPrompt: true, Kwargs: m.config.Chat.Kwargs},
		MaxTokens: s.MaxTokens, Sampling: m.sampling, Stop: s.Stop, IgnoreEOS: s.IgnoreEOS, CachePrompt: s.CachePrompt, Slot: engine.AnySlot,
	}
}

func (m *Instance) prepare(r *api.Request) (job engine.Request, err error) {
	job = engine.Request{
		MaxTokens: r.MaxTokens, Sampling: r.Sampling, Stop: r.Stop, IgnoreEOS: r.IgnoreEOS,
		Logprobs: r.Logprobs, TopLogprobs: r.TopLogprobs, NoCache: !r.CachePrompt, Slot: r.Slot,
	}
	if len(r.TextBias) > 0 {
		job.Sampling.LogitBias = map[int32]float32{}
		maps.Copy(job.Sampling.LogitBias, r.Sampling.LogitBias)
	}
	for text, bias := range r.TextBias {
		for _, id := range m.Vocabulary.Encode(nil, text, false) {
			job.Sampling.LogitBias[id] += bias
		}
	}
	if len(r.Chat.Messages) == 0 {
		job.Prompt, err = m.Tokenize("prompt", r.Prompt, true, true)
		return job, err
	}
	prompt, err := m.Render(r.Chat)
	job.Prompt, job.Boundaries = prompt.Tokens, prompt.Boundaries
	return job, err
}

// Tokenize joins text and ids. With addSpecial, a prompt that starts with text gets the model's BOS, if it wants one and lacks it.
func (m *Instance) Tokenize(field string, parts []api.PromptPart, addSpecial, parseSpecial bool) (ids []int32, err error) {
	for _, part := range parts {
		if err := m.checkTokens(field, part.Tokens); err != nil {
			return nil, err
		}
		ids = append(m.Vocabulary.Encode(ids, part.Text, parseSpecial), part.Tokens...)
	}
	startsWithText := len(parts) == 0 || len(parts[0].Tokens) == 0
	if bos := m.Vocabulary.BOS; addSpecial && m.Vocabulary.AddsBOS && startsWithText && (len(ids) == 0 || ids[0] != bos) {
		ids = slices.Insert(ids, 0, bos)
	}
	return ids, nil
}

// Detokenize spells control tokens out.
func (m *Instance) Detokenize(field string, ids []int32) (string, error) {
	if err := m.checkTokens(field, ids); err != nil {
		return "", err
	}
	var text strings.Builder
	for _, id := range ids {
		text.WriteString(m.Vocabulary.Spelling(id))
	}
	return strings.ToValidUTF8(text.String(), "\ufffd"), nil
}

// Spelling is a token's bytes, whatever its kind.
func (m *Instance) Spelling(id int32) []byte { return []byte(m.Vocabulary.Spelling(id)) }

func (m *Instance) checkTokens(field string, ids []int32) error {
	for _, id := range ids {
		if id < 0 || int(id) >= m.Vocabulary.Size() {
			return api.Invalid(field, "holds token %d, and the vocabulary has %d", id, m.Vocabulary.Size())
		}
	}
	return nil
}
