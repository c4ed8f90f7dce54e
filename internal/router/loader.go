package router

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"path/filepath"
	"runtime/debug"
	"time"

	"thimble/internal/config"
	"thimble/internal/instance"
	"thimble/internal/router/pool"
)

// loader is the pool's way to real models.
type loader struct{ *Router }

// resident is a model in memory.
type resident struct {
	*instance.Instance
	idleTimeout time.Duration
	// savesInVain reports whether its conversations would be deleted before anything reads them.
	savesInVain func() bool
}

func (m *resident) IdleTimeout() time.Duration { return m.idleTimeout }

func (m *resident) Close() error {
	if m.savesInVain() {
		m.Engine.SkipLastSave()
	}
	name := m.Info.Name
	err := m.Instance.Close()
	debug.FreeOSMemory()
	slog.Info("unloaded", "model", name)
	return err
}

func (l loader) Inspect(ctx context.Context, name string) (need pool.Memory, err error) {
	defer l.report(name, &err)
	c, listed := l.catalog()[name]
	if !listed {
		return need, errors.New("it is no longer among the models")
	}
	if c.Slots.SavePath, err = l.savePath(name, c); err != nil {
		return need, err
	}
	if l.Several() {
		if need, err = l.measure(ctx, &c); err != nil {
			return need, err
		}
	}
	l.mutex.Lock()
	defer l.mutex.Unlock()
	l.pending[name] = c
	return need, nil
}

// savePath keeps a model's conversations on disk while it is out of memory. Each of several has a folder of its own,
// since a cache that is full deletes other models' files first.
func (l loader) savePath(name string, c config.Config) (string, error) {
	switch path := c.Slots.SavePath; {
	case !l.Several() && (path != "" || c.Residence.IdleTimeout == 0):
		return path, nil
	case path != "":
		return filepath.Join(path, folderName(name)), nil
	}
	path, err := l.swap.path()
	if err != nil {
		return "", fmt.Errorf("there is no folder for the conversations of unloaded models (%w); name one with --slot-save-path", err)
	}
	return filepath.Join(path, folderName(name)), nil
}

func (l loader) Open(ctx context.Context, name string, progress func(share float64)) (_ *resident, err error) {
	defer l.report(name, &err)
	l.mutex.Lock()
	c := l.pending[name]
	l.mutex.Unlock()
	c.Model.File.Progress = func(done, total int64) { progress(float64(done) / float64(total)) }
	model, err := instance.Open(ctx, c)
	if err != nil {
		return nil, err
	}
	if !c.Residence.NoWarmUp {
		if err := model.WarmUp(ctx); err != nil {
			return nil, errors.Join(err, model.Close())
		}
	}
	l.mutex.Lock()
	defer l.mutex.Unlock()
	l.known[name] = description{model.Info, model.NewRequest()}
	return &resident{model, c.Residence.IdleTimeout, func() bool { return l.closing.Load() && l.swap.holds(c.Slots.SavePath) }}, nil
}

// report logs a failure that does not end the server, and keeps a file that trips the loader from ending it.
func (l loader) report(name string, err *error) {
	if cause := recover(); cause != nil {
		*err = fmt.Errorf("a fault in thimble: %v", cause)
		slog.Error("please report this fault", "stack", string(debug.Stack()))
	}
	if *err != nil && !errors.Is(*err, context.Canceled) && (l.Several() || l.Started()) {
		slog.Error("a model failed to load", "model", name, "error", *err)
	}
}
