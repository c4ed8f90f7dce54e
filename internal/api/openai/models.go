package openai

import "thimble/internal/api"

// Models is the reply to /v1/models, with llama-server's meta.
func Models(model api.Model) any {
	return map[string]any{"object": "list", "data": []any{map[string]any{
		"id": model.Name, "aliases": append([]string{}, model.Aliases...), "object": "model",
		"created": model.Loaded.Unix(), "owned_by": "thimble",
		"meta": map[string]any{
			"n_ctx": model.Context, "n_ctx_train": model.TrainedContext, "n_vocab": model.Vocab, "n_embd": model.Width,
			"n_params": model.Parameters, "size": model.Bytes,
		},
	}}}
}
