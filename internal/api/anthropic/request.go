// Package anthropic is the wire format of Anthropic's Messages API.
package anthropic

import (
	"crypto/rand"
	"strings"

	"thimble/internal/api"
	"thimble/internal/api/llamacpp"
	"thimble/internal/chat"
	"thimble/internal/jsondoc"
)

const (
	// billingHeader starts a line that Claude Code puts first in the system prompt, and changes in every request.
	billingHeader = "x-anthropic-billing-header:"
	// reminder starts the text that Claude Code adds to a tool's result in the user's name.
	reminder = "<system-reminder>"
)

// DecodeMessages reads a request to /v1/messages.
func DecodeMessages(body *api.Object, request *api.Request) (api.Encoder, error) {
	llamacpp.ReadOptions(body, request)
	llamacpp.ReadStops(body, "stop_sequences", request)
	llamacpp.RefuseIfSet(body, "mcp_servers", "container")
	messages := &request.Chat.Messages
	if system := readSystem(body, "system"); system != "" {
		*messages = append(*messages, chat.Message{Role: chat.System, Content: system})
	}
	body.Require("messages")
	turns := body.Objects("messages", api.MaxMessages)
	if len(turns) == 0 {
		body.Fail("messages", "must hold at least one message")
	}
	for _, turn := range turns {
		*messages = append(*messages, readTurn(turn)...)
	}
	readTools(body, request)
	if api.ReadThinking(body, request); request.Thoughts == chat.ThoughtsBoth {
		request.Thoughts = chat.ThoughtsApart
	}
	return &encoder{request: request, id: "msg_" + rand.Text()}, body.Err()
}

// TokenCount is the reply to /v1/messages/count_tokens.
func TokenCount(tokens int) any { return fields{"input_tokens": tokens} }

func readSystem(owner *api.Object, name string) string {
	text := api.ReadContent(owner, name, nil)
	if strings.HasPrefix(text, billingHeader) {
		_, text, _ = strings.Cut(text, "\n")
	}
	return text
}

// readTurn makes a message of each result of a tool, and one of the rest.
func readTurn(turn *api.Object) (messages []chat.Message) {
	turn.Require("role")
	m := chat.Message{Role: turn.OneOf("role", chat.User, chat.Assistant, chat.System, "developer")}
	if m.Role == chat.System || m.Role == "developer" {
		return []chat.Message{{Role: chat.System, Content: readSystem(turn, "content")}}
	}
	var thoughts []string
	m.Content = api.ReadContent(turn, "content", func(kind string, block *api.Object) (string, bool) {
		switch kind {
		case "thinking":
			if thought := block.Text("thinking"); thought != "" {
				thoughts = append(thoughts, thought)
			}
		case "redacted_thinking":
		case "tool_use":
			m.ToolCalls = append(m.ToolCalls, chat.ToolCall{ID: block.Text("id"), Name: block.Text("name"), Arguments: chat.ArgumentObject(block.Value("input"))})
		case "tool_result":
			messages = append(messages, readResult(block))
		default:
			return readSource(kind, block)
		}
		return "", true
	})
	switch m.Reasoning = strings.Join(thoughts, "\n"); {
	case len(messages) == 0:
	case m.Content == "":
		return messages
	case onlyReminders(m.Content):
		m.Role = chat.System
	}
	return append(messages, m)
}

func onlyReminders(text string) bool {
	for text = strings.TrimSpace(text); strings.HasPrefix(text, reminder); text = strings.TrimSpace(text) {
		_, text, _ = strings.Cut(text, "</"+reminder[1:])
	}
	return text == ""
}

func readResult(block *api.Object) chat.Message {
	content := api.ReadContent(block, "content", readSource)
	if failed := false; block.Bool("is_error", &failed) && failed {
		content = "Error: " + content
	}
	return chat.Message{Role: chat.Tool, ToolCallID: block.Text("tool_use_id"), Content: content}
}

// readSource takes the blocks that are text under another name.
func readSource(kind string, block *api.Object) (text string, taken bool) {
	switch kind {
	case "search_result":
		return chat.Join(block.Text("title"), "\n", api.ReadContent(block, "content", nil)), true
	case "tool_reference":
		return "The tool " + block.Text("tool_name") + " is available.", true
	case "document":
		if source := block.Object("source"); source.Text("type") == "text" || source.Text("type") == "content" {
			return chat.Join(block.Text("title"), "\n", source.Text("data")+api.ReadContent(source, "content", nil)), true
		}
	}
	return "", false
}

func readTools(body *api.Object, request *api.Request) {
	for _, tool := range body.Objects("tools", api.MaxTools) {
		schema := tool.Raw("input_schema", jsondoc.Object)
		if kind := tool.Text("type"); schema == nil && kind != "" && kind != "custom" {
			api.LeaveOutTool(tool, kind)
			continue
		}
		function := chat.NewFunction(api.ReadToolName(tool), tool.Text("description"), schema)
		tool.Bool("strict", &function.Strict)
		request.Chat.Tools = append(request.Chat.Tools, function)
	}
	choice, wanted := &request.ToolChoice, body.Object("tool_choice")
	wanted.Bool("disable_parallel_tool_use", &choice.OneCall)
	switch wanted.OneOf("type", "auto", "any", "tool", "none") {
	case "none":
		choice.None = true
	case "any":
		choice.Required = true
	case "tool":
		choice.Required, choice.OneCall, choice.Names = true, true, []string{wanted.Name("name")}
	}
	request.CheckToolChoice(body)
}
