package openai

import (
	"encoding/json"
	"maps"

	"thimble/internal/api"
	"thimble/internal/api/llamacpp"
	"thimble/internal/chat"
)

const (
	chunkObject = "chat.completion.chunk"
	// defaultTopLogprobs is what llama-server lists for "logprobs": true alone.
	defaultTopLogprobs = 20
)

// DecodeChat reads a request to /v1/chat/completions.
func DecodeChat(body *api.Object, request *api.Request) (api.Encoder, error) {
	ReadConversation(body, &request.Chat)
	encoder := &chatEncoder{reply: readReply(body, request, "chatcmpl-")}
	readLogprobs(body, request)
	llamacpp.RefuseIfSet(body, "audio", "web_search_options")
	return encoder, body.Err()
}

// ReadConversation reads the fields that shape a chat's prompt.
func ReadConversation(body *api.Object, conversation *chat.Conversation) {
	body.Require("messages")
	if raw := body.Raw("messages", api.Array); raw != nil {
		var err error
		if conversation.Messages, err = chat.ParseMessages(raw); err != nil {
			body.Fail("messages", "is not valid: %v", err)
		} else if len(conversation.Messages) == 0 {
			body.Fail("messages", "must hold at least one message")
		}
	}
	body.Bool("add_generation_prompt", &conversation.AddGenerationPrompt)
	llamacpp.RefuseIfSet(body, "functions", "function_call", "chat_template")
	readTools(body, conversation)

	kwargs := map[string]json.RawMessage{}
	maps.Copy(kwargs, conversation.Kwargs)
	if thinkingOff(body) {
		kwargs["enable_thinking"] = json.RawMessage("false")
	}
	maps.Copy(kwargs, body.Object("chat_template_kwargs").Fields())
	conversation.Kwargs = kwargs
}

func readTools(body *api.Object, conversation *chat.Conversation) {
	tools := body.Items("tools")
	for i, tool := range tools {
		if api.KindOf(tool) != api.ObjectKind {
			body.Fail("tools", "must hold objects, and item %d is %s", i, api.KindOf(tool))
		}
	}
	choice := "auto"
	if body.Kind("tool_choice") == api.ObjectKind || body.String("tool_choice", &choice) && choice != "auto" && choice != "none" {
		body.Unsupported("tool_choice", `a call cannot be forced, so set it to "auto" or "none"`)
	}
	parallel := true
	body.Bool("parallel_tool_calls", &parallel)
	if len(tools) == 0 || choice == "none" {
		return
	}
	if !parallel {
		body.Unsupported("parallel_tool_calls", "leave it out, or set it to true")
	}
	conversation.Tools = body.Raw("tools", api.Array)
}

// thinkingOff reads the clients' ways to steer thinking, of which only turning it off can be honoured.
func thinkingOff(body *api.Object) (off bool) {
	if effort := ""; body.String("reasoning_effort", &effort) {
		if off = effort == "none"; !off {
			body.Unsupported("reasoning_effort", `leave it out, or set it to "none"`)
		}
	}
	for _, name := range []string{"thinking_budget_tokens", "reasoning_budget_tokens"} {
		budget := -1
		if body.Int(name, &budget); budget > 0 {
			body.Unsupported(name, "leave it out, or set it to 0 for no thinking")
		}
		off = off || budget == 0
	}
	if format := ""; body.String("reasoning_format", &format) && format != "none" && format != "auto" {
		body.Unsupported("reasoning_format", `thinking stays in the content, so leave it out, or set it to "none"`)
	}
	return off
}

func readLogprobs(body *api.Object, request *api.Request) {
	wanted := false
	if body.Bool("logprobs", &wanted); wanted && !request.Logprobs {
		request.Logprobs, request.TopLogprobs = true, defaultTopLogprobs
	}
	if llamacpp.ReadTopLogprobs(body, "top_logprobs", request) && request.TopLogprobs > 0 && !request.Logprobs {
		body.Fail("top_logprobs", `needs "logprobs": true`)
	}
}

type chatEncoder struct {
	reply
	opened bool
}

type message struct {
	Role    string  `json:"role,omitempty"`
	Content *string `json:"content,omitempty"`
}

type chatChoice struct {
	Delta   *message `json:"delta,omitempty"`
	Message *message `json:"message,omitempty"`
	choice
}

func (e *chatEncoder) Frames(event api.Event) (frames []api.Frame) {
	if !e.opened {
		e.opened = true
		frames = append(frames, api.Frame{Data: e.envelope(chunkObject, chatChoice{Delta: &message{"assistant", new("")}})})
	}
	c := chatChoice{Delta: &message{}, choice: e.choice(event.Tokens(), event.End)}
	if event.Text != "" {
		c.Delta.Content = &event.Text
	}
	switch {
	case event.End != nil:
		return append(frames, e.closing(chunkObject, c, event.Usage)...)
	case e.shows(event):
		return append(frames, e.chunk(chunkObject, c, event))
	}
	return frames
}

func (e *chatEncoder) Whole(whole *api.Reply) any {
	c := chatChoice{Message: &message{"assistant", new(whole.Text())}, choice: e.choice(whole.Tokens, whole.End)}
	return e.whole("chat.completion", c, whole)
}
