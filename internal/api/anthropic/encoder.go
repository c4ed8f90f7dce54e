package anthropic

import (
	"encoding/json"

	"thimble/internal/api"
	"thimble/internal/api/llamacpp"
	"thimble/internal/chat"
	"thimble/internal/engine"
)

type fields = map[string]any

// signature proves nothing, but clients send a thought back only if it has one.
const signature = "thimble"

type encoder struct {
	request *api.Request
	id      string

	started bool
	reply   api.Reply
	open    *api.Block
	frames  []api.Frame
}

func frame(name string, data fields) api.Frame {
	data["type"] = name
	return api.Frame{Name: name, Data: data}
}

// sendBlock sends an event about the last block.
func (e *encoder) sendBlock(name string, data fields) {
	data["index"] = len(e.reply.Blocks) - 1
	e.frames = append(e.frames, frame("content_block_"+name, data))
}

// deltaEvent comes with each token, so it is not a map like the others.
type deltaEvent struct {
	Type  string     `json:"type"`
	Index int        `json:"index"`
	Delta blockDelta `json:"delta"`
}

// blockDelta has one of its texts, which is never empty.
type blockDelta struct {
	Type      string `json:"type"`
	Text      string `json:"text,omitempty"`
	Thinking  string `json:"thinking,omitempty"`
	JSON      string `json:"partial_json,omitempty"`
	Signature string `json:"signature,omitempty"`
}

func (e *encoder) sendDelta(delta blockDelta) {
	const name = "content_block_delta"
	e.frames = append(e.frames, api.Frame{Name: name, Data: &deltaEvent{name, len(e.reply.Blocks) - 1, delta}})
}

func (e *encoder) Frames(event api.Event) []api.Frame {
	if e.frames = e.frames[:0]; !e.started {
		e.started = true
		e.frames = append(e.frames, frame("message_start", fields{"message": e.message(event.Usage)}))
	}
	for _, delta := range event.Deltas {
		e.add(delta)
	}
	if event.End == nil {
		return e.frames
	}
	e.closeBlock()
	last := fields{"delta": stop(fields{}, event.End, e.reply.Called()), "usage": usage(event.Usage)}
	return append(e.frames, frame("message_delta", extras(last, event.End, event.Usage)), frame("message_stop", fields{}))
}

func (e *encoder) add(delta chat.Delta) {
	if e.reply.Opens(delta) {
		e.closeBlock()
		e.open = e.reply.AddDelta(delta)
		e.sendBlock("start", fields{"content_block": contentBlock(e.open, "", "")})
	} else {
		e.reply.AddDelta(delta)
	}
	switch delta.Kind {
	case chat.Content:
		e.sendDelta(blockDelta{Type: "text_delta", Text: delta.Text})
	case chat.Reasoning:
		e.sendDelta(blockDelta{Type: "thinking_delta", Thinking: delta.Text})
	case chat.Arguments:
		e.sendDelta(blockDelta{Type: "input_json_delta", JSON: delta.Text})
	case chat.CallEnd:
		e.closeBlock()
	}
}

func (e *encoder) closeBlock() {
	if e.open == nil {
		return
	}
	if e.open.Kind == chat.Reasoning {
		e.sendDelta(blockDelta{Type: "signature_delta", Signature: signature})
	}
	e.sendBlock("stop", fields{})
	e.open = nil
}

func (e *encoder) Ping() []api.Frame { return []api.Frame{frame("ping", fields{})} }

func (e *encoder) Failure(err *api.Error) []api.Frame {
	return []api.Frame{frame("error", ErrorBody(err))}
}

func (e *encoder) Whole(whole *api.Reply) any {
	message, content := e.message(whole.Usage), []fields{}
	for _, block := range whole.Blocks {
		content = append(content, contentBlock(block, block.Text(), signature))
	}
	message["content"] = content
	return extras(stop(message, whole.End, whole.Called()), whole.End, whole.Usage)
}

func contentBlock(block *api.Block, text, signature string) fields {
	switch block.Kind {
	case chat.Content:
		return fields{"type": "text", "text": text}
	case chat.Reasoning:
		return fields{"type": "thinking", "thinking": text, "signature": signature}
	}
	if !block.Whole { // the input must be an object, and part of one could pass for all of it
		text = "{}"
	}
	return fields{"type": "tool_use", "id": block.ID, "name": block.Name, "input": json.RawMessage(text)}
}

func (e *encoder) message(counts api.Usage) fields {
	return fields{
		"id": e.id, "type": "message", "role": chat.Assistant, "model": e.request.Model, "content": []any{},
		"stop_reason": nil, "stop_sequence": nil, "usage": usage(counts),
	}
}

func usage(counts api.Usage) fields {
	return fields{"input_tokens": counts.Computed(), "cache_read_input_tokens": counts.Cached, "cache_creation_input_tokens": 0, "output_tokens": counts.Generated}
}

func stop(into fields, end *api.End, hasCalls bool) fields {
	switch into["stop_sequence"] = nil; {
	case end.Cut():
		into["stop_reason"] = "max_tokens"
	case hasCalls:
		into["stop_reason"] = "tool_use"
	case end.Finish == engine.FinishStopString:
		into["stop_reason"], into["stop_sequence"] = "stop_sequence", end.StopString
	default:
		into["stop_reason"] = "end_turn"
	}
	return into
}

func extras(into fields, end *api.End, counts api.Usage) fields {
	if into["timings"] = llamacpp.NewTimings(counts); end.ThoughtCut {
		into["reasoning_cut"] = true
	}
	return into
}
