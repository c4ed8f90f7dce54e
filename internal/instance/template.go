package instance

import (
	"errors"
	"fmt"
	"log/slog"
	"net/http"

	"thimble/internal/api"
	"thimble/internal/chat"
	"thimble/internal/textfile"
)

// loadTemplate fails only for a template that the user named: without one, plain completions still work.
func (m *Instance) loadTemplate() error {
	if path := m.config.Chat.TemplateFile; path != "" {
		source, err := textfile.Read(path, chat.LargestSource)
		if err == nil {
			m.template, err = chat.New(source, m.Vocabulary)
		}
		if err != nil {
			return fmt.Errorf("--chat-template-file %s: %w", path, err)
		}
		return nil
	}
	m.noTemplate = errors.New("it is missing")
	if source, _ := m.File.Meta.String("tokenizer.chat_template"); source != "" {
		m.template, m.noTemplate = chat.New(source, m.Vocabulary)
	}
	if m.noTemplate != nil {
		slog.Warn("the model's chat template cannot be used, so chats need --chat-template-file", "reason", m.noTemplate)
	}
	return nil
}

// Render applies the chat template.
func (m *Instance) Render(conversation chat.Conversation) (chat.Prompt, error) {
	if m.template == nil {
		return chat.Prompt{}, api.Errorf(http.StatusBadRequest, "the model's chat template cannot be used (%v); start with --chat-template-file", m.noTemplate)
	}
	prompt, err := m.template.Render(conversation)
	if err != nil {
		return prompt, &api.Error{Status: http.StatusBadRequest, Field: "messages", Message: err.Error()}
	}
	return prompt, nil
}
