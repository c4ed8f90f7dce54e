package gguf

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"io"
	"maps"
	"strings"
)

const (
	sampleBytes = 512
	minSamples  = 8
	maxSamples  = 1024
)

// takeFingerprint gives the same result however a model is split or loaded.
func (f *File) takeFingerprint(withData bool) error {
	meta := maps.Clone(f.Meta)
	maps.DeleteFunc(meta, func(key string, _ any) bool { return strings.HasPrefix(key, "split.") })
	head, err := encodeHeader(meta, f.Tensors, defaultAlignment)
	if err != nil {
		return err
	}
	hash := sha256.New()
	hash.Write(head)
	buffer := make([]byte, sampleBytes)
	for _, p := range f.parts {
		if !withData {
			break
		}
		var source io.ReaderAt = bytes.NewReader(p.memory)
		if f.mapped { // a fault in the mapping would read megabytes for each sample
			source = p.file
		}
		for _, t := range p.tensors {
			sample, count := buffer[:min(sampleBytes, t.Bytes())], t.samples()
			for i := range count {
				// The samples run evenly from the first byte to the last, so each falls in its own expert.
				offset := t.offset + (t.Bytes()-len(sample))*i/(count-1)
				if _, err := source.ReadAt(sample, int64(offset)); err != nil {
					return fmt.Errorf("reading %s: %w", p.path, err)
				}
				hash.Write(sample)
			}
		}
	}
	hash.Sum(f.fingerprint[:0])
	return nil
}

func (t *Tensor) samples() int {
	if len(t.Dims) < 3 {
		return minSamples
	}
	return min(max(t.Dims[2], minSamples), maxSamples)
}
