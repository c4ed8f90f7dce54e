package server

import (
	"thimble/internal/api/llamacpp"
	"thimble/internal/api/openai"
)

func tokenize(c *call) error {
	body, err := c.body()
	if err != nil {
		return err
	}
	request, err := llamacpp.DecodeTokenize(body)
	if err != nil {
		return err
	}
	ids, err := c.model.Tokenize("content", request.Content, request.AddSpecial, request.ParseSpecial)
	if err != nil {
		return err
	}
	return c.reply(request.Reply(ids, c.model.Spelling))
}

func detokenize(c *call) error {
	body, err := c.body()
	if err != nil {
		return err
	}
	ids, err := llamacpp.DecodeDetokenize(body)
	if err != nil {
		return err
	}
	text, err := c.model.Detokenize("tokens", ids)
	if err != nil {
		return err
	}
	return c.reply(map[string]string{"content": text})
}

func applyTemplate(c *call) error {
	body, err := c.body()
	if err != nil {
		return err
	}
	conversation := c.model.NewRequest().Chat
	if openai.ReadConversation(body, &conversation); body.Err() != nil {
		return body.Err()
	}
	prompt, err := c.model.Render(conversation)
	if err != nil {
		return err
	}
	return c.reply(map[string]string{"prompt": prompt.Text})
}
