package bench

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strings"
	"time"
)

const largestEvent = 64 << 20

// Remote is a server with llama-server's routes.
type Remote struct{ URL, Key string }

func (r Remote) call(ctx context.Context, method, path string, body []byte) (io.ReadCloser, error) {
	base := strings.TrimSuffix(strings.TrimSuffix(r.URL, "/"), "/v1")
	if !strings.Contains(base, "://") {
		base = "http://" + base
	}
	request, err := http.NewRequestWithContext(ctx, method, base+path, bytes.NewReader(body))
	if err != nil {
		return nil, fmt.Errorf("--url: %w", err)
	}
	request.Header.Set("Content-Type", "application/json")
	if r.Key != "" {
		request.Header.Set("Authorization", "Bearer "+r.Key)
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return nil, fmt.Errorf("%w; check --url, and that the server runs", err)
	}
	if response.StatusCode != http.StatusOK {
		defer response.Body.Close()
		reason, _ := io.ReadAll(io.LimitReader(response.Body, 300))
		return nil, fmt.Errorf("%s answered %s: %q", base+path, response.Status, bytes.TrimSpace(reason))
	}
	return response.Body, nil
}

// Vocabulary is the number of tokens.
func (r Remote) Vocabulary(ctx context.Context) (int, error) {
	body, err := r.call(ctx, http.MethodGet, "/v1/models", nil)
	if err != nil {
		return 0, err
	}
	defer body.Close()
	var list struct {
		Data []struct {
			Meta struct {
				Size int `json:"n_vocab"`
			}
		}
	}
	if json.NewDecoder(io.LimitReader(body, largestEvent)).Decode(&list) != nil || len(list.Data) == 0 || list.Data[0].Meta.Size < 2 {
		return 0, fmt.Errorf("%s does not tell its vocabulary's size, so it is no llama-server with a model loaded", r.URL)
	}
	return list.Data[0].Meta.Size, nil
}

// Complete times one reply.
func (r Remote) Complete(ctx context.Context, prompt []int32, count int, cache bool) (t Timing, err error) {
	request, err := json.Marshal(map[string]any{
		"prompt": prompt, "n_predict": count, "temperature": 0, "ignore_eos": true, "cache_prompt": cache, "stream": true,
	})
	if err != nil {
		return t, err
	}
	began := time.Now()
	body, err := r.call(ctx, http.MethodPost, "/completion", request)
	if err != nil {
		return t, err
	}
	defer body.Close()
	var last struct {
		Error   any
		Timings struct {
			Computed  int `json:"prompt_n"`
			Generated int `json:"predicted_n"`
			Drafted   int `json:"draft_n"`
			Accepted  int `json:"draft_n_accepted"`
		}
	}
	lines := bufio.NewScanner(body)
	for lines.Buffer(nil, largestEvent); lines.Scan(); {
		if event, ok := bytes.CutPrefix(lines.Bytes(), []byte("data: ")); ok && json.Unmarshal(event, &last) == nil && t.First == 0 {
			t.First = time.Since(began)
		}
	}
	if lines.Err() != nil {
		return t, lines.Err()
	}
	if last.Error != nil {
		return t, fmt.Errorf("the server failed: %.300q", fmt.Sprint(last.Error))
	}
	t.Rest, t.Cached, t.Drafted, t.Accepted = time.Since(began)-t.First, len(prompt)-last.Timings.Computed, last.Timings.Drafted, last.Timings.Accepted
	return t, checkCount(count, last.Timings.Generated)
}

func checkCount(wanted, generated int) error {
	if generated != wanted {
		return fmt.Errorf("asked for %d tokens and got %d; give the server a larger --ctx-size", wanted, generated)
	}
	return nil
}
