// Package state keeps KV pages and checkpoints in files. docs/prompt-cache.md describes the format.
package state

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"

	"thimble/internal/graph"
)

// Version numbers the format: the records, and the layout of the pages and checkpoints in them.
const Version = 1

var (
	magic     = [8]byte{'T', 'H', 'I', 'M', 'B', 'L', 'E', 'S'}
	checksums = crc32.MakeTable(crc32.Castagnoli)
)

// The reasons to refuse a record.
var (
	ErrDamaged = errors.New("it is damaged, or not a thimble state file")
	ErrForeign = errors.New("it was saved with another model, cache type, rotary setting or --spec-type")
)

// Key names a run of tokens together with all that precede it. The empty run's key is the model's identity.
type Key = [32]byte

// Kind says what a record holds.
type Kind uint32

// The kinds of record.
const (
	Page Kind = iota
	Checkpoint
	// Landmark is a checkpoint that many prompts are likely to share.
	Landmark
)

// Record describes a page, or the checkpoint after some of a page's tokens.
type Record struct {
	Kind Kind
	// Parent is the key of the whole pages before Tokens.
	Parent Key
	Tokens []int32
}

// Key is that of the record's tokens.
func (r Record) Key() Key {
	text, _ := binary.Append(r.Parent[:], binary.LittleEndian, r.Tokens) // a slice of integers always encodes
	return sha256.Sum256(text)
}

type header struct {
	Magic            [8]byte
	Version          uint32
	Kind             Kind
	Identity, Parent Key
	Count            uint32
	Tokens           [graph.PageTokens]int32
	PayloadBytes     uint64
	PayloadChecksum  uint32
}

// HeaderBytes is what a record takes beside its payload.
var HeaderBytes = binary.Size(header{}) + 4

// Layout is what a reader expects of records.
type Layout struct {
	Identity                   Key
	PageBytes, CheckpointBytes int
}

// PayloadBytes is the size of a kind's payload.
func (l Layout) PayloadBytes(kind Kind) int {
	if kind == Page {
		return l.PageBytes
	}
	return l.CheckpointBytes
}

// Write appends a record to a stream.
func (l Layout) Write(w io.Writer, r Record, payload []byte) error {
	h := header{
		Magic: magic, Version: Version, Kind: r.Kind, Identity: l.Identity, Parent: r.Parent, Count: uint32(len(r.Tokens)),
		PayloadBytes: uint64(len(payload)), PayloadChecksum: crc32.Checksum(payload, checksums),
	}
	copy(h.Tokens[:], r.Tokens)
	head, err := binary.Append(nil, binary.LittleEndian, h)
	if err != nil {
		return err
	}
	if _, err = w.Write(binary.LittleEndian.AppendUint32(head, crc32.Checksum(head, checksums))); err == nil {
		_, err = w.Write(payload)
	}
	return err
}

// Read takes a record's header from a stream, and returns a function that reads and checks its payload.
// At the end of the stream the error is io.EOF.
func (l Layout) Read(r io.Reader) (Record, func(payload []byte) error, error) {
	head := make([]byte, HeaderBytes)
	if _, err := io.ReadFull(r, head); err != nil {
		return Record{}, nil, cutShort(err, io.ErrUnexpectedEOF)
	}
	var h header
	size, err := binary.Decode(head, binary.LittleEndian, &h)
	switch {
	case err != nil, !bytes.HasPrefix(head, magic[:]):
		return Record{}, nil, ErrDamaged
	case h.Version > Version:
		return Record{}, nil, fmt.Errorf("its format is version %d, and this thimble reads up to %d; upgrade", h.Version, Version)
	case crc32.Checksum(head[:size], checksums) != binary.LittleEndian.Uint32(head[size:]), h.Count < 1, h.Count > graph.PageTokens, h.Kind > Landmark:
		return Record{}, nil, ErrDamaged
	case h.Identity != l.Identity, h.PayloadBytes != uint64(l.PayloadBytes(h.Kind)):
		return Record{}, nil, ErrForeign
	}
	return Record{Kind: h.Kind, Parent: h.Parent, Tokens: h.Tokens[:h.Count]}, func(payload []byte) error {
		if _, err := io.ReadFull(r, payload); err != nil {
			return cutShort(cutShort(err, io.EOF), io.ErrUnexpectedEOF)
		}
		if crc32.Checksum(payload, checksums) != h.PayloadChecksum {
			return ErrDamaged
		}
		return nil
	}, nil
}

func cutShort(err, end error) error {
	if errors.Is(err, end) {
		return ErrDamaged
	}
	return err
}
