package server

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"os"
	"strconv"
	"syscall"
	"time"

	"thimble/internal/config"
	"thimble/internal/instance"
)

// farewellTimeout is how long the requests that a shutdown ended may take to tell their clients.
const farewellTimeout = 2 * time.Second

// wsaAddressInUse is what Windows reports in place of EADDRINUSE.
const wsaAddressInUse = syscall.Errno(10048)

// Listen takes the address. Call it before anything slow, so that a port in use fails at once.
func Listen(settings config.Server) (net.Listener, error) {
	address := net.JoinHostPort(settings.Host, strconv.Itoa(settings.Port))
	listener, err := net.Listen("tcp", address)
	switch {
	case errors.Is(err, syscall.EADDRINUSE), errors.Is(err, wsaAddressInUse):
		return nil, fmt.Errorf("%s is in use; stop the program that listens there, or choose another --port", address)
	case errors.Is(err, os.ErrPermission):
		return nil, fmt.Errorf("this user may not listen on %s; choose a --port above 1023", address)
	case err != nil:
		return nil, fmt.Errorf("%w; check --host and --port", err)
	}
	if !listener.Addr().(*net.TCPAddr).IP.IsLoopback() && len(settings.Keys) == 0 {
		slog.Warn("anyone who can reach this address can use the server; set --api-key or --api-key-file", "address", address)
	}
	return listener, nil
}

// Serve answers 503 while open runs, and serves its model until ctx ends. It then lets running requests finish for
// the drain time-out, ends the others with an error, and closes the model, which saves the prompt cache.
func Serve(ctx context.Context, listener net.Listener, settings config.Server, open func() (*instance.Instance, error)) error {
	handler := newHandler(settings)
	server := &http.Server{
		Handler: handler, ReadHeaderTimeout: headerTimeout, IdleTimeout: idleTimeout, MaxHeaderBytes: maxHeaderBytes,
		ErrorLog: slog.NewLogLogger(slog.Default().Handler(), slog.LevelWarn),
	}
	defer server.Close()
	failed := make(chan error, 1)
	go func() { failed <- server.Serve(listener) }()

	model, err := open()
	if err != nil {
		return err
	}
	handler.model.Store(model)
	slog.Info("listening", "url", "http://"+listener.Addr().String(), "model", model.Info.Name)

	select {
	case err = <-failed:
	case <-ctx.Done():
	}
	slog.Info("shutting down; a second signal ends the process at once")
	drain(server, settings.DrainTimeout)
	err = errors.Join(err, model.Close())
	drain(server, farewellTimeout)
	return err
}

// drain stops listening, and waits for the running requests.
func drain(server *http.Server, timeout time.Duration) {
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	defer cancel()
	_ = server.Shutdown(ctx) // it fails when the time is up, which the caller deals with either way
}
