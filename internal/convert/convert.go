// Package convert writes a Hugging Face checkpoint as a GGUF file.
package convert

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"strings"

	"thimble/internal/gguf"
	"thimble/internal/model"
	"thimble/internal/progress"
	"thimble/internal/quant"
)

// Version changes whenever the same checkpoint would give another file.
const Version = 1

// fileTypes are the values of general.file_type.
var fileTypes = map[quant.Type]int{quant.F32: 0, quant.F16: 1, quant.Q4_0: 2, quant.Q8_0: 7}

// Options adjust a conversion.
type Options struct {
	Type     quant.Type // of the matrices
	Name     string
	Progress io.Writer // nil shows none
}

// ParseType reads the name of a type that Convert writes.
func ParseType(name string) (quant.Type, error) {
	t, err := quant.ParseWeightType(name)
	if _, ok := fileTypes[t]; err != nil || !ok {
		return 0, fmt.Errorf("cannot convert to %q; use f16, q8_0, q4_0 or f32", name)
	}
	return t, nil
}

// Check refuses a checkpoint from its small files alone.
func Check(folder string) error {
	_, _, err := describe(folder)
	return err
}

func describe(folder string) (*settings, gguf.Meta, error) {
	s, err := readSettings(folder)
	if err != nil {
		return nil, nil, err
	}
	meta, err := readTokenizer(folder, s)
	if err != nil {
		return nil, nil, err
	}
	return s, meta, readSampling(folder, meta)
}

// Convert writes out, which appears whole or not at all.
func Convert(ctx context.Context, folder, out string, options Options) error {
	s, meta, err := describe(folder)
	if err != nil {
		return err
	}
	source, err := openCheckpoint(folder)
	if err != nil {
		return err
	}
	defer source.close()
	tensors, err := listTensors(source, s, options.Type)
	if err != nil {
		return err
	}
	maps.Copy(meta, s.meta())
	meta["general.name"] = cmp.Or(options.Name, filepath.Base(folder))
	meta["general.file_type"], meta["general.quantization_version"] = fileTypes[options.Type], 2

	file, err := os.CreateTemp(filepath.Dir(out), filepath.Base(out)+".*.partial")
	if err != nil {
		return fmt.Errorf("cannot write %s: %w", out, errors.Unwrap(err))
	}
	defer os.Remove(file.Name())
	if err := errors.Join(write(ctx, file, meta, tensors, options.Progress), file.Chmod(0o644), file.Sync(), file.Close()); err != nil {
		return err
	}
	header, err := gguf.ReadHeader(file.Name())
	if err == nil {
		_, err = model.Build(header, model.Options{KeyType: quant.F16, ValueType: quant.F16, Draft: true})
	}
	if err != nil {
		return fmt.Errorf("the checkpoint cannot run: %s", strings.TrimSuffix(err.Error(), "; download or convert it again"))
	}
	return os.Rename(file.Name(), out)
}

func write(ctx context.Context, file *os.File, meta gguf.Meta, tensors []*tensor, show io.Writer) error {
	var headers []*gguf.Tensor
	var total, done int64
	for _, t := range tensors {
		headers, total = append(headers, &t.Tensor), total+int64(t.Bytes())
	}
	w, err := gguf.NewWriter(file, meta, headers)
	if err != nil {
		return err
	}
	bar := progress.New(show, "converting", total)
	defer bar.Done()
	for _, t := range tensors {
		values, scratch, encoded := make([]float32, t.Dims[0]), make([]byte, 4*t.Dims[0]), make([]byte, t.Type.Bytes(t.Dims[0]))
		for row := range t.Values() / t.Dims[0] {
			if err := cmp.Or(ctx.Err(), t.read(values, row, scratch)); err != nil {
				return err
			}
			quant.Encode(t.Type, encoded, values)
			if _, err := w.Write(encoded); err != nil {
				return err
			}
			done += int64(len(encoded))
			bar.Set(done)
		}
	}
	return w.Close()
}
