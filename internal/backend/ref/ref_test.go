package ref_test

import (
	"testing"

	"thimble/internal/backend"
	"thimble/internal/backend/backendtest"
	"thimble/internal/backend/ref"
)

// This runs the copies and uploads that a card needs.
func TestDevicesWithTheirOwnMemoryConform(t *testing.T) {
	backendtest.Conform(t, func() backend.Device { return ref.New(backend.Description{Name: "card"}) })
}
