package openai

import (
	"cmp"
	"crypto/rand"
	"encoding/base64"
	"encoding/json"
	"slices"
	"strings"
	"time"

	"thimble/internal/api"
	"thimble/internal/api/llamacpp"
	"thimble/internal/chat"
	"thimble/internal/jsondoc"
)

// sealedThought starts the encrypted_content of a thought, which is only encoded: some clients send back nothing else.
const sealedThought = "thimble1:"

// customParameters make a function of a custom tool, whose input is free text.
const customParameters = `{"type":"object","properties":{"input":{"type":"string"}},"required":["input"],"additionalProperties":false}`

// origin is a tool as the client knows it.
type origin struct {
	namespace, name string
	custom          bool
}

// DecodeResponse reads a request to /v1/responses. Nothing is stored, so each request brings the whole conversation.
func DecodeResponse(body *api.Object, request *api.Request) (api.Encoder, error) {
	e := &responseEncoder{request: request, body: body, id: rand.Text(), created: time.Now().Unix(), origins: map[string]origin{}}
	for _, name := range []string{"previous_response_id", "conversation", "prompt"} {
		if body.Kind(name) != jsondoc.Null {
			body.Unsupported(name, `nothing is stored, so send the whole conversation in "input"`)
		}
	}
	llamacpp.RefuseIfSet(body, "background")
	body.Typed("metadata", jsondoc.Object)
	llamacpp.ReadOptions(body, request)
	var include []string
	body.Strings("include", &include)
	e.seal = slices.Contains(include, "reasoning.encrypted_content")
	if llamacpp.ReadTopLogprobs(body, "top_logprobs", request); request.TopLogprobs > 0 || slices.Contains(include, "message.output_text.logprobs") {
		request.Logprobs = true
	}
	e.readTools(body, "", "")
	readInput(body, &request.Chat)
	readToolChoice(body, request)
	if api.ReadThinking(body, request); request.Thoughts == chat.ThoughtsBoth {
		request.Thoughts = chat.ThoughtsApart
	}
	return e, body.Err()
}

// TokenCount is the reply to /v1/responses/input_tokens.
func TokenCount(tokens int) any {
	return map[string]any{"object": "response.input_tokens", "input_tokens": tokens}
}

// qualified is the name under which the model knows a tool.
func qualified(namespace, name string) string {
	if namespace == "" || strings.HasSuffix(namespace, "_") {
		return namespace + name
	}
	return namespace + "__" + name
}

func (e *responseEncoder) readTools(owner *api.Object, namespace, about string) {
	tools := &e.request.Chat.Tools
	for _, tool := range owner.Objects("tools", api.MaxTools) {
		kind, description := tool.Name("type"), tool.Text("description")
		var parameters json.RawMessage
		switch {
		case kind == "namespace" && namespace == "":
			e.readTools(tool, api.ReadToolName(tool), description)
			continue
		case kind == "function":
			parameters = tool.Raw("parameters", jsondoc.Object)
		case kind == "custom":
			parameters = json.RawMessage(customParameters)
			if format := tool.Object("format"); format.Text("definition") != "" {
				description = chat.Join(description, "\n", "The input must follow this "+format.Text("syntax")+" grammar:\n"+format.Text("definition"))
			}
		default:
			api.LeaveOutTool(tool, kind)
			continue
		}
		from := origin{namespace, api.ReadToolName(tool), kind == "custom"}
		name := qualified(namespace, from.name)
		if other, taken := e.origins[name]; taken && other != from {
			tool.Fail("name", "makes a second tool called %.80q; rename one", name)
		}
		if len(*tools) == api.MaxTools {
			e.body.Fail("tools", "may hold at most %d tools", api.MaxTools)
			return
		}
		function := chat.NewFunction(name, chat.Join(about, "\n", description), parameters)
		tool.Bool("strict", &function.Strict)
		e.origins[name], *tools, about = from, append(*tools, function), "" // a namespace is described once
	}
}

func readInput(body *api.Object, conversation *chat.Conversation) {
	h := history{}
	if instructions := body.Text("instructions"); instructions != "" {
		h = append(h, chat.Message{Role: chat.System, Content: instructions})
	}
	switch body.Kind("input") {
	case jsondoc.String:
		h = append(h, chat.Message{Role: chat.User, Content: body.Text("input")})
	case jsondoc.Array:
		for _, item := range body.Objects("input", api.MaxMessages) {
			h.add(item)
		}
	default:
		body.WrongKind("input", "a string or an array of items")
	}
	if len(h) == 0 { // Codex probes a server with no input
		h = append(h, chat.Message{Role: chat.User})
	}
	conversation.Messages, conversation.NewTurn = h, true
}

// history joins the items of one reply into one message again.
type history []chat.Message

// turn is the assistant's message that the next item belongs to.
func (h *history) turn(fits func(last chat.Message) bool) *chat.Message {
	if last := len(*h) - 1; last < 0 || (*h)[last].Role != chat.Assistant || !fits((*h)[last]) {
		*h = append(*h, chat.Message{Role: chat.Assistant})
	}
	return &(*h)[len(*h)-1]
}

func (h *history) add(item *api.Object) {
	switch kind := cmp.Or(item.Text("type"), "message"); kind {
	case "message":
		role, content := readRole(item), api.ReadContent(item, "content", nil)
		if role == chat.Assistant {
			h.turn(func(last chat.Message) bool { return last.Content == "" }).Content = content
		} else {
			*h = append(*h, chat.Message{Role: role, Content: content})
		}
	case "reasoning":
		sealed, ours := strings.CutPrefix(item.Text("encrypted_content"), sealedThought)
		unsealed, err := base64.StdEncoding.DecodeString(sealed)
		if !ours || err != nil {
			unsealed = nil
		}
		thought := cmp.Or(api.ReadContent(item, "content", nil), strings.ToValidUTF8(string(unsealed), "\ufffd"), api.ReadContent(item, "summary", nil))
		if thought != "" {
			h.turn(func(chat.Message) bool { return false }).Reasoning = thought
		}
	case "function_call", "custom_tool_call":
		call := chat.ToolCall{ID: item.Text("call_id"), Name: qualified(item.Text("namespace"), item.Text("name")), Arguments: chat.ArgumentObject(item.Value("arguments"))}
		if kind == "custom_tool_call" {
			call.Arguments = json.RawMessage(`{"input":` + chat.Quote(item.Text("input")) + "}")
		}
		turn := h.turn(func(chat.Message) bool { return true })
		turn.ToolCalls = append(turn.ToolCalls, call)
	case "function_call_output", "custom_tool_call_output":
		*h = append(*h, chat.Message{Role: chat.Tool, ToolCallID: item.Text("call_id"), Content: api.ReadContent(item, "output", nil)})
	case "item_reference":
		item.Unsupported("type", `nothing is stored, so send the item itself, as clients do with "store": false`)
	default:
		item.Warn("an input item of the type %.40q was left out, because only its vendor can read it", kind)
	}
}
