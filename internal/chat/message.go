// Package chat turns conversations into prompts with a model's Jinja template.
package chat

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
)

// Conversation is all that shapes a prompt.
type Conversation struct {
	Messages []Message
	// Tools is a JSON list of definitions, or nil.
	Tools               json.RawMessage
	AddGenerationPrompt bool
	// Kwargs are further variables for the template.
	Kwargs map[string]json.RawMessage
}

// The roles.
const (
	System    = "system"
	User      = "user"
	Assistant = "assistant"
	Tool      = "tool"
)

// Message is one turn, in the same form whichever of the equivalent shapes a client sent.
type Message struct {
	Role, Content, Reasoning string
	Name, ToolCallID         string
	ToolCalls                []ToolCall
}

// ToolCall is a call that the assistant made. Arguments is a JSON object.
type ToolCall struct {
	ID, Name  string
	Arguments json.RawMessage
}

type wireMessage struct {
	Role       string          `json:"role"`
	Content    json.RawMessage `json:"content"`
	Reasoning  string          `json:"reasoning_content"`
	Name       string          `json:"name"`
	ToolCallID string          `json:"tool_call_id"`
	ToolCalls  []struct {
		ID       string `json:"id"`
		Function struct {
			Name      string          `json:"name"`
			Arguments json.RawMessage `json:"arguments"`
		} `json:"function"`
	} `json:"tool_calls"`
}

// ParseMessages reads a JSON list of messages in OpenAI's format.
func ParseMessages(list json.RawMessage) ([]Message, error) {
	var items []json.RawMessage
	if err := json.Unmarshal(list, &items); err != nil {
		return nil, err
	}
	messages := make([]Message, len(items))
	for i, item := range items {
		if err := messages[i].parse(item); err != nil {
			return nil, fmt.Errorf("message %d: %w", i, err)
		}
	}
	return messages, nil
}

func (m *Message) parse(item json.RawMessage) (err error) {
	var wire wireMessage
	if err := json.Unmarshal(item, &wire); err != nil {
		if mismatch, ok := errors.AsType[*json.UnmarshalTypeError](err); ok && mismatch.Field != "" {
			return fmt.Errorf("%q cannot be a JSON %s", mismatch.Field, mismatch.Value)
		}
		return errors.New("it must be an object")
	}
	*m = Message{Role: wire.Role, Reasoning: wire.Reasoning, Name: wire.Name, ToolCallID: wire.ToolCallID}
	if m.Role == "developer" {
		m.Role = System
	}
	if !slices.Contains([]string{System, User, Assistant, Tool}, m.Role) {
		return fmt.Errorf("the role must be system, developer, user, assistant or tool, not %.40q", m.Role)
	}
	for _, call := range wire.ToolCalls {
		m.ToolCalls = append(m.ToolCalls, ToolCall{call.ID, call.Function.Name, argumentObject(call.Function.Arguments)})
	}
	m.Content, err = contentText(wire.Content)
	return err
}

func contentText(content json.RawMessage) (text string, err error) {
	if content == nil || json.Unmarshal(content, &text) == nil {
		return text, nil
	}
	var parts []struct{ Type, Text string }
	if json.Unmarshal(content, &parts) != nil {
		return "", errors.New("the content must be a string or a list of text parts")
	}
	var texts []string
	for _, part := range parts {
		if part.Type != "text" {
			return "", fmt.Errorf("only text can be read, and a part of the content is of the type %.40q", part.Type)
		}
		texts = append(texts, part.Text)
	}
	return strings.Join(texts, "\n"), nil
}

// argumentObject takes an object or its text. Anything else, such as a call that was cut off, is kept as one argument.
func argumentObject(arguments json.RawMessage) json.RawMessage {
	text := string(arguments)
	_ = json.Unmarshal(arguments, &text) // it fails, and changes nothing, unless this is a string
	switch text = strings.TrimSpace(text); {
	case text == "", text == "null":
		return json.RawMessage("{}")
	case text[0] == '{' && json.Valid([]byte(text)):
		return json.RawMessage(text)
	}
	wrapped, _ := json.Marshal(map[string]string{"arguments": text}) // strings always encode
	return wrapped
}
