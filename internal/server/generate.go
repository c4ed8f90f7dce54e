package server

import (
	"bytes"
	"context"
	"math"
	"net/http"
	"time"

	"thimble/internal/api"
	"thimble/internal/instance"
)

// generate makes a completion route of a wire format. All that can be refused is refused before a stream starts.
func (h *handler) generate(decode api.Decoder) func(*call) error {
	return func(c *call) error {
		ctx, cancel := context.WithCancel(c.r.Context())
		defer cancel() // a failed write ends the work too
		var (
			request    *api.Request
			encoder    api.Encoder
			generation *instance.Generation
		)
		err := c.prepare(func(body *api.Object) (err error) {
			if request, encoder, err = c.decode(body, decode); err == nil {
				generation, err = c.model.Start(ctx, request)
			}
			return err
		})
		if err != nil {
			return c.unlessHungUp(err)
		}
		defer generation.Close()
		c.warn(generation.Warnings)
		if request.Stream {
			err = c.stream(generation, encoder, h.pingInterval)
		} else {
			err = c.whole(generation, encoder)
		}
		c.usage = new(generation.Usage())
		return err
	}
}

func (c *call) unlessHungUp(err error) error {
	if c.r.Context().Err() != nil {
		return errHungUp
	}
	return err
}

func (c *call) whole(generation *instance.Generation, encoder api.Encoder) error {
	var reply api.Reply
	for event, err := range generation.Events() {
		if err != nil {
			return c.unlessHungUp(err)
		}
		reply.Add(event)
	}
	return c.reply(encoder.Whole(&reply))
}

// stream sends the headers at once, and then the events, with a ping in each silence of the given length.
// Events that are ready together go in one write.
func (c *call) stream(generation *instance.Generation, encoder api.Encoder, pingInterval time.Duration) error {
	c.startStream()
	if pingInterval <= 0 {
		pingInterval = math.MaxInt64
	}
	silence := time.NewTimer(pingInterval)
	defer silence.Stop()

	var pending bytes.Buffer
	for over := false; ; {
		if err := c.flush(&pending); err != nil || over {
			return err
		}
		silence.Reset(pingInterval)
		for pending.Len() == 0 && !over {
			select {
			case <-c.r.Context().Done():
				return errHungUp
			case <-silence.C:
				appendPing(&pending, encoder)
			case <-generation.Ready():
				var err error
				if over, err = appendEvents(&pending, generation, encoder); err != nil {
					return c.failStream(&pending, encoder, err)
				}
			}
		}
	}
}

func (c *call) startStream() {
	header := c.w.Header()
	header.Set("Content-Type", "text/event-stream; charset=utf-8")
	header.Set("Cache-Control", "no-cache")
	header.Set("X-Accel-Buffering", "no") // or nginx holds the stream back
}

func (c *call) flush(pending *bytes.Buffer) error {
	defer pending.Reset()
	if c.write(pending.Bytes()) != nil || http.NewResponseController(c.w).Flush() != nil {
		return errHungUp
	}
	return nil
}

// failStream ends a stream with an error, since its status has been sent.
func (c *call) failStream(pending *bytes.Buffer, encoder api.Encoder, cause error) error {
	if c.r.Context().Err() != nil {
		return errHungUp
	}
	failure := c.classify(cause)
	frames := []api.Frame{{Data: c.errorBody(failure)}}
	if eventful, ok := encoder.(api.EventfulEncoder); ok {
		frames = eventful.Failure(failure)
	}
	_ = appendFrames(pending, frames) // strings and integers always encode
	_ = c.flush(pending)
	return errReported
}

func appendEvents(dst *bytes.Buffer, generation *instance.Generation, encoder api.Encoder) (over bool, err error) {
	events, failure := generation.Drain()
	for _, event := range events {
		if err := appendFrames(dst, encoder.Frames(event)); err != nil {
			return false, err
		}
		over = event.End != nil
	}
	return over, failure
}

// appendPing prefers an event to a comment, which some clients do not count as a sign of life.
func appendPing(dst *bytes.Buffer, encoder api.Encoder) {
	if eventful, ok := encoder.(api.EventfulEncoder); !ok || appendFrames(dst, eventful.Ping()) != nil {
		dst.WriteString(":\n\n")
	}
}

func appendFrames(dst *bytes.Buffer, frames []api.Frame) error {
	for _, frame := range frames {
		if err := appendFrame(dst, frame); err != nil {
			return err
		}
	}
	return nil
}

func appendFrame(dst *bytes.Buffer, frame api.Frame) error {
	start := dst.Len()
	if frame.Name != "" {
		dst.WriteString("event: ")
		dst.WriteString(frame.Name)
		dst.WriteByte('\n')
	}
	dst.WriteString("data: ")
	if literal, ok := frame.Data.(api.Literal); ok {
		dst.WriteString(string(literal) + "\n")
	} else if err := appendJSON(dst, frame.Data); err != nil {
		dst.Truncate(start)
		return err
	}
	dst.WriteByte('\n')
	return nil
}
