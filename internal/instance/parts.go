package instance

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"thimble/internal/backend"
	"thimble/internal/backend/cpu"
	"thimble/internal/config"
	"thimble/internal/gguf"
	"thimble/internal/hub"
	"thimble/internal/load"
	"thimble/internal/model"
	"thimble/internal/progress"
	"thimble/internal/tokenizer"
)

// quietLoad is how long loading may take before it shows its progress.
const quietLoad = time.Second

// Size is what a model is loaded for.
type Size struct {
	Draft                 bool
	Slots, ContextPerSlot int
	Rows, Outputs         int
}

// Parts is a model on its device, without an engine.
type Parts struct {
	*load.Loaded
	File       *gguf.File
	Vocabulary *tokenizer.Tokenizer
	CPU        *cpu.Device
}

// Locate gives the path of the model that the flags name, and downloads it if need be.
func Locate(ctx context.Context, m config.Model) (string, error) {
	switch {
	case m.Repo != "":
		return hub.Resolve(ctx, m.Repo, hub.Options{File: m.RepoFile, Token: m.Token, Offline: m.Offline, Progress: os.Stderr})
	case m.Path == "":
		return "", errors.New("no model was named; give -m FILE.gguf or -hf OWNER/REPO")
	}
	return m.Path, nil
}

// Load checks a model's header before it reads the weights, so that a file that cannot run fails at once.
func Load(ctx context.Context, m config.Model, size Size) (*Parts, error) {
	path, err := Locate(ctx, m)
	if err != nil {
		return nil, err
	}
	options := load.Options{
		Model:   model.Options{KeyType: m.KeyType, ValueType: m.ValueType, Rope: m.Rope, Draft: size.Draft},
		Context: m.Context, ContextPerSlot: size.ContextPerSlot, Slots: size.Slots, Rows: size.Rows, Outputs: size.Outputs,
	}
	header, err := gguf.ReadHeader(path, m.File.Overrides...)
	if err != nil {
		return nil, err
	}
	p := &Parts{}
	if p.Vocabulary, err = inspect(header, options.Model); err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	if p.File, err = openWithProgress(path, m.File); err != nil {
		return nil, err
	}
	p.CPU = cpu.New(cpu.Options{Threads: m.Threads, BatchThreads: m.BatchThreads, Moved: p.File.Forget})
	if p.Loaded, err = load.New(p.File, []backend.Device{p.CPU}, options); err != nil {
		return nil, errors.Join(err, p.CPU.Close(), p.File.Close())
	}
	p.forgetUnused()
	return p, nil
}

// forgetUnused frees the tensors that no graph reads, such as an MTP layer that is switched off.
func (p *Parts) forgetUnused() {
	used := map[string]bool{}
	for _, device := range p.Plan.Devices {
		for _, w := range device.Weights {
			used[w.Name] = true
		}
	}
	for _, t := range p.File.Tensors {
		if !used[t.Name] {
			p.File.Forget(t.Data, nil)
		}
	}
}

func inspect(header *gguf.File, options model.Options) (*tokenizer.Tokenizer, error) {
	built, err := model.Build(header, options)
	if err != nil {
		return nil, err
	}
	vocabulary, err := tokenizer.New(header.Meta)
	if logits := built.Trunk.Shapes[built.Trunk.Logits].Width; err == nil && vocabulary.Size() != logits {
		return nil, fmt.Errorf("the vocabulary has %d tokens and the embedding %d; convert the model again", vocabulary.Size(), logits)
	}
	return vocabulary, err
}

func openWithProgress(path string, options gguf.Options) (*gguf.File, error) {
	var bar *progress.Bar
	began := time.Now()
	options.Progress = func(done, total int64) {
		if bar == nil && time.Since(began) > quietLoad {
			bar = progress.New(os.Stderr, "loading", total)
		}
		if bar != nil {
			bar.Set(done)
		}
	}
	file, err := gguf.Open(path, options)
	if bar != nil {
		bar.Done()
	}
	return file, err
}

// Close frees the model.
func (p *Parts) Close() error { return errors.Join(p.Loaded.Close(), p.CPU.Close(), p.File.Close()) }
