// Package terminal holds a conversation with a model on the command line.
package terminal

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"time"
	"unicode"

	"golang.org/x/term"

	"thimble/internal/api"
	"thimble/internal/chat"
	"thimble/internal/engine"
	"thimble/internal/instance"
)

// quietPrompt is how long a prompt may take before its progress shows.
const quietPrompt = 2 * time.Second

// Conversation writes replies to one stream and everything else to another, so that a pipe gets only the reply.
type Conversation struct {
	Messages     []chat.Message
	model        *instance.Instance
	out, remarks io.Writer
	onScreen     bool
}

// New starts a conversation with no messages.
func New(model *instance.Instance, out, remarks io.Writer) *Conversation {
	file, ok := out.(*os.File)
	return &Conversation{model: model, out: out, remarks: remarks, onScreen: ok && term.IsTerminal(int(file.Fd()))}
}

// Continue completes a text.
func (c *Conversation) Continue(ctx context.Context, text string) error {
	request := c.model.NewRequest()
	request.Prompt = []api.PromptPart{{Text: text}}
	_, err := c.reply(ctx, request)
	return err
}

// Ask adds a question and its answer, unless it fails.
func (c *Conversation) Ask(ctx context.Context, question string) error {
	request := c.model.NewRequest()
	request.Chat.Messages = append(slices.Clip(c.Messages), chat.Message{Role: chat.User, Content: question})
	answer, err := c.reply(ctx, request)
	if err == nil {
		c.Messages = append(slices.Clip(request.Chat.Messages), chat.Message{Role: chat.Assistant, Content: answer})
	}
	return err
}

// Chat answers each line until the input ends.
func (c *Conversation) Chat(ctx context.Context, in io.Reader) error {
	lines, opening := make(chan string), c.Messages
	go func() {
		defer close(lines)
		for reader := bufio.NewReader(in); ; {
			line, err := reader.ReadString('\n')
			if line != "" {
				lines <- strings.TrimSpace(line)
			}
			if err != nil {
				return
			}
		}
	}()
	fmt.Fprintln(c.remarks, "Type a message. /clear starts again; /exit or Ctrl-D ends.")
	for {
		fmt.Fprint(c.remarks, "\n> ")
		select {
		case <-ctx.Done():
			return ctx.Err()
		case line, more := <-lines:
			switch {
			case !more || line == "/exit":
				return nil
			case line == "/clear":
				c.Messages = opening
			case line != "":
				if err := c.Ask(ctx, line); ctx.Err() == nil && err != nil {
					fmt.Fprintln(c.remarks, err)
				}
			}
		}
	}
}

func (c *Conversation) reply(ctx context.Context, request *api.Request) (string, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	generation, err := c.model.Start(ctx, request)
	if err != nil {
		return "", err
	}
	var text strings.Builder
	var shown time.Duration
	ending := ""
	for event, err := range generation.Events() {
		if err != nil {
			return "", err
		}
		if p := event.Progress; p != nil && p.Processed < p.Total && p.Elapsed > shown+quietPrompt {
			shown = p.Elapsed
			fmt.Fprintf(c.remarks, "read %d of %d tokens\n", p.Processed, p.Total)
		}
		if event.End != nil && event.End.Finish == engine.FinishContext {
			ending = "; the context is full"
		}
		text.WriteString(event.Text)
		if _, err := io.WriteString(c.out, c.printable(event.Text)); err != nil {
			return "", err
		}
	}
	fmt.Fprintln(c.out)
	u := generation.Usage()
	fmt.Fprintf(c.remarks, "[prompt: %d tokens, %.1f tokens/s; reply: %d tokens, %.1f tokens/s%s]\n",
		u.Prompt, u.PromptRate(), u.Generated, u.GenerateRate(), ending)
	return text.String(), nil
}

// printable keeps a reply from sending commands to the terminal.
func (c *Conversation) printable(text string) string {
	return strings.Map(func(r rune) rune {
		if c.onScreen && unicode.IsControl(r) && r != '\n' && r != '\t' {
			return unicode.ReplacementChar
		}
		return r
	}, text)
}
