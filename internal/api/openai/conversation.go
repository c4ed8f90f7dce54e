package openai

import (
	"cmp"

	"thimble/internal/api"
	"thimble/internal/api/llamacpp"
	"thimble/internal/chat"
	"thimble/internal/jsondoc"
)

// ReadConversation reads the fields that shape a chat's prompt.
func ReadConversation(body *api.Object, request *api.Request) {
	body.Require("messages")
	for _, m := range body.Objects("messages", api.MaxMessages) {
		request.Chat.Messages = append(request.Chat.Messages, readMessage(m))
	}
	if len(request.Chat.Messages) == 0 {
		body.Fail("messages", "must hold at least one message")
	}
	body.Bool("add_generation_prompt", &request.Chat.AddGenerationPrompt)
	llamacpp.RefuseIfSet(body, "functions", "function_call", "chat_template")
	for _, tool := range body.Objects("tools", api.MaxTools) {
		switch kind := tool.Text("type"); kind {
		case "function", "":
			request.Chat.Tools = append(request.Chat.Tools, readChatTool(tool))
		case "custom":
			tool.Unsupported("type", "send custom tools to /v1/responses")
		default:
			api.LeaveOutTool(tool, kind)
		}
	}
	readToolChoice(body, request)
	api.ReadThinking(body, request)
}

func readRole(m *api.Object, others ...string) string {
	m.Require("role")
	if role := m.OneOf("role", append([]string{chat.System, "developer", chat.User, chat.Assistant}, others...)...); role != "developer" {
		return role
	}
	return chat.System
}

func readMessage(m *api.Object) chat.Message {
	message := chat.Message{
		Role: readRole(m, chat.Tool), Name: m.Text("name"), ToolCallID: m.Text("tool_call_id"),
		Reasoning: cmp.Or(m.Text("reasoning_content"), m.Text("reasoning"), m.Text("reasoning_text")),
	}
	message.Content = api.ReadContent(m, "content", func(kind string, part *api.Object) (string, bool) {
		if kind != "thinking" && kind != "reasoning" {
			return "", false
		}
		message.Reasoning = cmp.Or(message.Reasoning, api.ReadContent(part, "thinking", nil), part.Text("text"))
		return "", true
	})
	for _, call := range m.Objects("tool_calls", api.MaxParts) {
		call.Typed("type", jsondoc.String)
		function := call.Object("function")
		message.ToolCalls = append(message.ToolCalls,
			chat.ToolCall{ID: call.Text("id"), Name: function.Text("name"), Arguments: chat.ArgumentObject(function.Value("arguments"))})
	}
	return message
}

// readChatTool hands the definition to the template as it came, unless it has nulls or lacks its wrapper.
func readChatTool(tool *api.Object) chat.Function {
	if tool.Kind("function") == jsondoc.Null {
		return readFunction(tool)
	}
	function := tool.Object("function")
	f := readFunction(function)
	if string(function.Value("description").Raw()) != "null" && string(function.Value("parameters").Raw()) != "null" {
		f.Definition = tool.JSON()
	}
	return f
}

func readFunction(function *api.Object) chat.Function {
	f := chat.NewFunction(api.ReadToolName(function), function.Text("description"), function.Raw("parameters", jsondoc.Object))
	function.Bool("strict", &f.Strict)
	return f
}

// readToolChoice reads the forms of both the chat and the responses route, which differ only in their wrappers.
func readToolChoice(body *api.Object, request *api.Request) {
	unwrapped := func(o *api.Object, wrapper string) *api.Object {
		if o.Kind(wrapper) != jsondoc.Null {
			return o.Object(wrapper)
		}
		return o
	}
	choice := &request.ToolChoice
	allow := func(tool *api.Object) {
		choice.Names = append(choice.Names, qualified(tool.Text("namespace"), unwrapped(tool, "function").Name("name")))
	}
	switch body.Kind("tool_choice") {
	case jsondoc.Null, jsondoc.String:
		mode := body.OneOf("tool_choice", "auto", "none", "required", "any")
		choice.None, choice.Required = mode == "none", mode == "required" || mode == "any"
	case jsondoc.Object:
		if named := body.Object("tool_choice"); named.OneOf("type", "function", "custom", "allowed_tools") != "allowed_tools" {
			choice.Required, choice.OneCall = true, true
			allow(named)
		} else {
			allowed := unwrapped(named, "allowed_tools")
			for _, tool := range allowed.Objects("tools", api.MaxTools) {
				allow(tool)
			}
			choice.Required, choice.None = allowed.OneOf("mode", "auto", "required") == "required", len(choice.Names) == 0
			if choice.Required && choice.None {
				allowed.Fail("tools", "must name a tool")
			}
		}
	default:
		body.WrongKind("tool_choice", "a string or an object")
	}
	if parallel := true; body.Bool("parallel_tool_calls", &parallel) && !parallel {
		choice.OneCall = true
	}
	request.CheckToolChoice(body)
}
