package chat

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/ardanlabs/jinja"

	"thimble/internal/tokenizer"
)

// Template renders conversations for one vocabulary. It is safe for concurrent use.
type Template struct {
	Source     string
	compiled   *jinja.Template
	vocabulary *tokenizer.Tokenizer
	opener     int32 // the token that starts a message
}

// Prompt is a rendered conversation.
type Prompt struct {
	Text   string
	Tokens []int32
	// Boundaries are the positions at which the messages after the first start, the reply among them.
	Boundaries []int
}

// New compiles a template, after a trial in a process of its own.
func New(source string, vocabulary *tokenizer.Tokenizer) (*Template, error) {
	if strings.TrimSpace(source) == "" {
		return nil, errors.New("it is empty")
	}
	if err := tryApart(source); err != nil {
		return nil, err
	}
	compiled, err := compile(source)
	if err != nil {
		return nil, err
	}
	t := &Template{Source: source, compiled: compiled, vocabulary: vocabulary, opener: tokenizer.None}
	t.findOpener()
	return t, nil
}

// findOpener takes the first special token of what the template adds to ask for a reply.
func (t *Template) findOpener() {
	question := []Message{{Role: User, Content: "a"}}
	closed, _ := t.Render(Conversation{Messages: question})
	open, _ := t.Render(Conversation{Messages: question, AddGenerationPrompt: true})
	if added, ok := strings.CutPrefix(open.Text, closed.Text); ok {
		for _, t.opener = range t.vocabulary.Specials(added, true) {
			break
		}
	}
}

// Render applies the template. Only the template's own text can become control tokens.
// If a reply is asked for and the last message is the assistant's text, the reply continues it.
func (t *Template) Render(c Conversation) (Prompt, error) {
	begun := ""
	if last := len(c.Messages) - 1; c.AddGenerationPrompt && last > 0 && c.Messages[last].Role == Assistant && c.Messages[last].ToolCalls == nil {
		begun, c.Messages = shield(t.vocabulary, c.Messages[last].Content, true), c.Messages[:last]
	}
	variables, err := newVariables(c, func(text string, isReply bool) string { return shield(t.vocabulary, text, isReply) })
	if err != nil {
		return Prompt{}, err
	}
	for name, id := range map[string]int32{"bos_token": t.vocabulary.BOS, "eos_token": t.vocabulary.EOS} {
		if variables[name] = jinja.NewString(""); id != tokenizer.None {
			variables[name] = jinja.NewString(t.vocabulary.Spelling(id))
		}
	}
	text, err := execute(t.compiled, variables)
	if err != nil {
		return Prompt{}, fmt.Errorf("the chat template refused the conversation: %s", unshield.Replace(err.Error()))
	}
	text += begun
	p := Prompt{Text: unshield.Replace(text)}
	for plain, special := range t.vocabulary.Specials(text, true) {
		if p.Tokens = t.vocabulary.EncodePlain(p.Tokens, unshield.Replace(plain)); special != tokenizer.None {
			p.Tokens = append(p.Tokens, special)
		}
	}
	if bos := t.vocabulary.BOS; t.vocabulary.AddsBOS && (len(p.Tokens) == 0 || p.Tokens[0] != bos) {
		p.Tokens = slices.Insert(p.Tokens, 0, bos)
	}
	for position, id := range p.Tokens {
		if id == t.opener && position > 1 {
			p.Boundaries = append(p.Boundaries, position)
		}
	}
	return p, nil
}

// execute turns the library's panics, which a mistyped value can cause, into errors.
func execute(compiled *jinja.Template, variables map[string]jinja.Value) (text string, err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("%v", cause)
		}
	}()
	return compiled.RenderValues(variables)
}

func newVariables(c Conversation, protect func(text string, isReply bool) string) (map[string]jinja.Value, error) {
	reader := valueReader{protect: func(text string) string { return protect(text, false) }}
	variables := map[string]jinja.Value{}
	for name, value := range c.Kwargs {
		variables[name] = reader.read(value)
	}
	var messages []jinja.Value
	for _, m := range c.Messages {
		messages = append(messages, messageValue(m, protect(m.Content, m.Role == Assistant), &reader))
	}
	variables["messages"], variables["add_generation_prompt"] = jinja.NewList(messages), jinja.NewBool(c.AddGenerationPrompt)
	if variables["tools"] = jinja.None(); c.Tools != nil {
		variables["tools"] = reader.read(c.Tools)
	}
	variables[jsonFilter] = jinja.NewCallable(jsonFilter, pythonJSON)
	return variables, reader.err
}

func messageValue(m Message, content string, reader *valueReader) jinja.Value {
	text := func(s string) jinja.Value { return jinja.NewString(reader.protect(s)) }
	message := jinja.NewDict()
	fields := message.AsDict()
	fields.Set("role", text(m.Role))
	fields.Set("content", jinja.NewString(content))
	for _, field := range [][2]string{{"reasoning_content", m.Reasoning}, {"name", m.Name}, {"tool_call_id", m.ToolCallID}} {
		if field[1] != "" {
			fields.Set(field[0], text(field[1]))
		}
	}
	var calls []jinja.Value
	for _, call := range m.ToolCalls {
		function, value := jinja.NewDict(), reader.read(json.RawMessage(`{"type": "function"}`))
		function.AsDict().Set("name", text(call.Name))
		function.AsDict().Set("arguments", reader.read(call.Arguments))
		value.AsDict().Set("function", function)
		value.AsDict().Set("id", text(call.ID))
		calls = append(calls, value)
	}
	if calls != nil {
		fields.Set("tool_calls", jinja.NewList(calls))
	}
	return message
}
