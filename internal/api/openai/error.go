package openai

import (
	"net/http"

	"thimble/internal/api"
)

// errorTypes are llama-server's, as is the numeric code: its clients match both.
var errorTypes = map[int]string{
	http.StatusUnauthorized:        "authentication_error",
	http.StatusNotFound:            "not_found_error",
	http.StatusInternalServerError: "server_error",
	http.StatusNotImplemented:      "not_supported_error",
	http.StatusServiceUnavailable:  "unavailable_error",
}

// ErrorBody is an error as a body, or as a stream's last frame.
func ErrorBody(err *api.Error) map[string]any {
	details := map[string]any{"message": err.Message, "type": "invalid_request_error", "code": err.Status, "param": nil}
	if name, ok := errorTypes[err.Status]; ok {
		details["type"] = name
	}
	if err.Field != "" {
		details["param"] = err.Field
	}
	if err.Overflow != nil {
		details["type"], details["n_prompt_tokens"], details["n_ctx"] = "exceed_context_size_error", err.Overflow.Prompt, err.Overflow.Context
	}
	return map[string]any{"error": details}
}
