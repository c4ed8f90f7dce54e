package openai

import (
	"encoding/base64"
	"encoding/json"
	"strconv"
	"strings"

	"thimble/internal/api"
	"thimble/internal/api/llamacpp"
	"thimble/internal/chat"
	"thimble/internal/jsondoc"
)

type fields = map[string]any

// responseEncoder makes an output item of each block. A whole response is built from the same events as a streamed one.
type responseEncoder struct {
	request *api.Request
	body    *api.Object
	id      string
	created int64
	origins map[string]origin
	seal    bool

	reply    api.Reply
	output   []fields
	open     *outputItem
	tokens   []api.Token // those that no delta has shown yet
	frames   []api.Frame
	sequence int
}

type outputItem struct {
	*api.Block
	origin
	itemKind
	id       string
	input    customInput
	logprobs []llamacpp.Probability
}

// itemKind names an item, its events, and the field of its text.
type itemKind struct{ kind, idPrefix, events, field string }

var (
	messageItem   = itemKind{"message", "msg_", "output_text", "text"}
	reasoningItem = itemKind{"reasoning", "rs_", "reasoning_text", "text"}
	functionItem  = itemKind{"function_call", "fc_", "function_call_arguments", "arguments"}
	customItem    = itemKind{"custom_tool_call", "ctc_", "custom_tool_call_input", "input"}
)

func (e *responseEncoder) send(name string, data fields) {
	data["type"], data["sequence_number"] = name, e.sequence
	e.frames, e.sequence = append(e.frames, api.Frame{Name: name, Data: data}), e.sequence+1
}

// sendItem sends an event about the open item.
func (e *responseEncoder) sendItem(name string, data fields) {
	if data["item_id"], data["output_index"] = e.open.id, len(e.output); e.open.Kind != chat.CallStart {
		data["content_index"] = 0
	}
	e.send("response."+name, data)
}

// collect returns the frames that write sends, after the opening ones if they are due.
func (e *responseEncoder) collect(write func()) []api.Frame {
	if e.frames = e.frames[:0]; e.sequence == 0 {
		e.send("response.created", fields{"response": e.response("in_progress")})
		e.send("response.in_progress", fields{"response": e.response("in_progress")})
	}
	write()
	return e.frames
}

func (e *responseEncoder) Frames(event api.Event) []api.Frame {
	return e.collect(func() {
		if e.request.Logprobs {
			e.tokens = append(e.tokens, event.Tokens()...)
		}
		for _, delta := range event.Deltas {
			e.add(delta)
		}
		if event.End != nil {
			response := e.final(event.End, event.Usage)
			e.send("response."+response["status"].(string), fields{"response": response})
		}
	})
}

func (e *responseEncoder) Ping() []api.Frame {
	return e.collect(func() { e.send("response.in_progress", fields{"response": e.response("in_progress")}) })
}

func (e *responseEncoder) Failure(err *api.Error) []api.Frame {
	return e.collect(func() {
		response := e.response("failed")
		response["error"] = fields{"code": "server_error", "message": err.Message}
		e.send("response.failed", fields{"response": response})
	})
}

func (e *responseEncoder) Whole(whole *api.Reply) any {
	for _, event := range whole.Events {
		e.Frames(event)
	}
	return e.frames[len(e.frames)-1].Data.(fields)["response"]
}

func (e *responseEncoder) add(delta chat.Delta) {
	if e.reply.Opens(delta) {
		e.closeItem(false)
		e.openItem(e.reply.AddDelta(delta))
	} else {
		e.reply.AddDelta(delta)
	}
	event := &deltaEvent{Delta: delta.Text}
	switch {
	case delta.Kind == chat.CallEnd:
		e.closeItem(false)
		return
	case delta.Kind == chat.Content:
		event.Logprobs = llamacpp.NewProbabilities(e.tokens)
		e.open.logprobs = append(e.open.logprobs, event.Logprobs...)
	case e.open.custom && delta.Kind == chat.Arguments:
		event.Delta = e.open.input.add(delta.Text)
	}
	if e.tokens = nil; delta.Kind != chat.CallStart && event.Delta != "" {
		e.sendDelta(event)
	}
}

// deltaEvent comes with each token, so it is not a map like the others.
type deltaEvent struct {
	Type     string                 `json:"type"`
	Sequence int                    `json:"sequence_number"`
	Item     string                 `json:"item_id"`
	Output   int                    `json:"output_index"`
	Content  *int                   `json:"content_index,omitempty"`
	Delta    string                 `json:"delta"`
	Logprobs []llamacpp.Probability `json:"logprobs,omitzero"`
}

func (e *responseEncoder) sendDelta(event *deltaEvent) {
	event.Type, event.Sequence, event.Item, event.Output = "response."+e.open.events+".delta", e.sequence, e.open.id, len(e.output)
	if e.open.Kind != chat.CallStart {
		event.Content = new(0)
	}
	e.frames, e.sequence = append(e.frames, api.Frame{Name: event.Type, Data: event}), e.sequence+1
}

func (e *responseEncoder) openItem(block *api.Block) {
	item := &outputItem{Block: block, origin: e.origins[block.Name], itemKind: functionItem}
	switch {
	case block.Kind == chat.Content:
		item.itemKind = messageItem
	case block.Kind == chat.Reasoning:
		item.itemKind = reasoningItem
	case item.custom:
		item.itemKind = customItem
	}
	item.id, e.open = item.idPrefix+e.id+strconv.Itoa(len(e.output)), item
	e.send("response.output_item.added", fields{"output_index": len(e.output), "item": item.fields("in_progress", "")})
	if block.Kind != chat.CallStart {
		e.sendItem("content_part.added", fields{"part": item.part("")})
	}
}

func (e *responseEncoder) closeItem(cut bool) {
	item := e.open
	if item == nil {
		return
	}
	text, status := item.Text(), "completed"
	if item.custom {
		text = item.input.text.String()
	}
	if cut || item.Kind == chat.CallStart && !item.Whole {
		status = "incomplete"
	}
	done, whole := fields{item.field: text}, item.fields(status, text)
	switch item.Kind {
	case chat.CallStart:
		done["name"] = item.name
	case chat.Content:
		done["logprobs"] = item.part(text)["logprobs"]
	default:
		if e.seal {
			whole["encrypted_content"] = sealedThought + base64.StdEncoding.EncodeToString([]byte(text))
		}
	}
	if e.sendItem(item.events+".done", done); item.Kind != chat.CallStart {
		whole["content"] = []fields{item.part(text)}
		e.sendItem("content_part.done", fields{"part": item.part(text)})
	}
	e.send("response.output_item.done", fields{"output_index": len(e.output), "item": whole})
	e.output, e.open = append(e.output, whole), nil
}

func (i *outputItem) part(text string) fields {
	part := fields{"type": i.events, "text": text}
	if i.Kind == chat.Content {
		part["annotations"], part["logprobs"] = []any{}, append([]llamacpp.Probability{}, i.logprobs...)
	}
	return part
}

func (i *outputItem) fields(status, text string) fields {
	item := fields{"type": i.kind, "id": i.id, "status": status}
	switch i.Kind {
	case chat.Content:
		item["role"], item["content"] = chat.Assistant, []any{}
	case chat.Reasoning:
		item["summary"], item["content"] = []any{}, []any{}
	default:
		if item["call_id"], item["name"], item[i.field] = i.ID, i.name, text; i.namespace != "" {
			item["namespace"] = i.namespace
		}
	}
	return item
}

func (e *responseEncoder) response(status string) fields {
	return fields{
		"id": "resp_" + e.id, "object": "response", "created_at": e.created, "model": e.request.Model, "status": status,
		"output": append([]fields{}, e.output...), "error": nil, "incomplete_details": nil, "store": false,
		"parallel_tool_calls": !e.request.ToolChoice.OneCall, "temperature": e.request.Sampling.Temperature, "top_p": e.request.Sampling.TopP,
	}
}

func (e *responseEncoder) final(end *api.End, usage api.Usage) fields {
	e.closeItem(end.Cut())
	response := e.response("completed")
	if end.Cut() {
		response["status"], response["incomplete_details"] = "incomplete", fields{"reason": "max_output_tokens"}
	}
	if end.ThoughtCut {
		response["reasoning_cut"] = true
	}
	for name, absent := range (fields{"instructions": nil, "max_output_tokens": nil, "metadata": fields{}, "tools": []any{}, "tool_choice": "auto"}) {
		if response[name] = absent; e.body.Kind(name) != jsondoc.Null {
			response[name] = json.RawMessage(strings.ToValidUTF8(string(e.body.Value(name).Raw()), "\ufffd"))
		}
	}
	response["timings"], response["usage"] = llamacpp.NewTimings(usage), fields{
		"input_tokens": usage.Prompt, "output_tokens": usage.Generated, "total_tokens": usage.Prompt + usage.Generated,
		"input_tokens_details": fields{"cached_tokens": usage.Cached}, "output_tokens_details": fields{"reasoning_tokens": usage.Thought},
	}
	return response
}
