package engine

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"
	"unicode"

	"thimble/internal/engine/prefix"
	"thimble/internal/state"
)

const longestFileName = 200

// SlotFile describes a slot that was saved or restored.
type SlotFile struct {
	Tokens  int
	Bytes   int64
	Elapsed time.Duration
}

// chore is work on a slot's last conversation. The loop does it once the slot is idle.
type chore struct {
	ctx  context.Context
	slot int
	do   func(*prefix.Tree) error
	done chan error
}

func (l *loop) doChores() {
	l.pending = slices.DeleteFunc(l.pending, func(c *chore) bool {
		switch {
		case c.ctx.Err() != nil:
			c.done <- c.ctx.Err()
		case l.busy(c.slot):
			return false
		default:
			c.done <- c.do(l.tree)
		}
		return true
	})
}

func (e *Engine) whenIdle(ctx context.Context, slot int, do func(*prefix.Tree) error) error {
	if err := e.checkSlot(slot); err != nil {
		return err
	}
	c := &chore{ctx: ctx, slot: slot, do: do, done: make(chan error, 1)}
	e.mutex.Lock()
	if e.closing || e.failure != nil {
		c.done <- ErrClosed
	} else {
		e.chores = append(e.chores, c)
	}
	e.mutex.Unlock()
	e.nudge()
	return <-c.done
}

func (e *Engine) slotPath(name string) (string, error) {
	if e.options.SavePath == "" {
		return "", ErrNoSavePath
	}
	if !filepath.IsLocal(name) || len(name) > longestFileName || strings.HasPrefix(name, ".") || strings.ContainsAny(name, `/\:*?"<>|`) ||
		strings.ContainsFunc(name, unicode.IsControl) {
		return "", invalid("the file name must be a plain one of at most %d bytes, with no folder and no leading dot", longestFileName)
	}
	path := filepath.Join(e.options.SavePath, name)
	if info, err := os.Lstat(path); err == nil && !info.Mode().IsRegular() {
		return "", invalid("%q is not a plain file; choose another name", name)
	}
	return path, nil
}

// SaveSlot writes the slot's last conversation to a file.
func (e *Engine) SaveSlot(ctx context.Context, id int, name string) (saved SlotFile, err error) {
	path, err := e.slotPath(name)
	if err != nil {
		return saved, err
	}
	began := time.Now()
	err = state.WriteAtomically(path, func(file *os.File) error {
		err := e.whenIdle(ctx, id, func(tree *prefix.Tree) (err error) {
			saved.Tokens, err = tree.Export(id, file)
			return err
		})
		if err != nil {
			return err
		}
		if saved.Tokens == 0 {
			return invalid("slot %d holds no conversation; /slots shows which do, and id_slot chooses one for a request", id)
		}
		saved.Bytes, err = file.Seek(0, io.SeekCurrent)
		return errors.Join(err, file.Sync())
	})
	saved.Elapsed = time.Since(began)
	return saved, err
}

// RestoreSlot reads a file that SaveSlot wrote.
func (e *Engine) RestoreSlot(ctx context.Context, id int, name string) (restored SlotFile, err error) {
	path, err := e.slotPath(name)
	if err != nil {
		return restored, err
	}
	began := time.Now()
	file, err := os.Open(path)
	if errors.Is(err, fs.ErrNotExist) {
		return restored, invalid("there is no slot file %q", name)
	} else if err != nil {
		return restored, err
	}
	defer file.Close()
	err = e.whenIdle(ctx, id, func(tree *prefix.Tree) (err error) {
		if restored.Tokens, err = tree.Import(id, file); err != nil {
			return invalid("cannot restore %q: %v", name, err)
		}
		restored.Bytes, err = file.Seek(0, io.SeekCurrent)
		return err
	})
	restored.Elapsed = time.Since(began)
	return restored, err
}

// EraseSlot forgets the slot's last conversation.
func (e *Engine) EraseSlot(ctx context.Context, id int) (tokens int, err error) {
	err = e.whenIdle(ctx, id, func(tree *prefix.Tree) error {
		tokens = tree.Erase(id)
		e.mutex.Lock()
		defer e.mutex.Unlock()
		e.status[id].Tokens = 0
		return nil
	})
	return tokens, err
}
