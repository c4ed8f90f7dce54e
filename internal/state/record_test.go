package state

import (
	"bytes"
	"encoding/binary"
	"hash/crc32"
	"reflect"
	"slices"
	"strings"
	"testing"
)

// Users keep these files, so this record is built from the manual's table and not by Write.
func TestVersion1(t *testing.T) {
	le, payload := binary.LittleEndian, []byte("state")
	sum := func(data []byte) []byte {
		return le.AppendUint32(nil, crc32.Checksum(data, crc32.MakeTable(crc32.Castagnoli)))
	}
	layout, record := Layout{Identity: Key{1}, CheckpointBytes: len(payload)}, Record{Kind: Landmark, Parent: Key{2}, Tokens: []int32{7, 258}}
	head := slices.Concat([]byte("THIMBLES\x01\x00\x00\x00\x02\x00\x00\x00"), layout.Identity[:], record.Parent[:],
		[]byte{2, 0, 0, 0, 7, 0, 0, 0, 2, 1, 0, 0}, make([]byte, 504), le.AppendUint64(nil, 5), sum(payload))
	file := slices.Concat(head, sum(head), payload)

	var written bytes.Buffer
	if err := layout.Write(&written, record, payload); err != nil || !bytes.Equal(written.Bytes(), file) {
		t.Errorf("wrote %x: %v", written.Bytes(), err)
	}
	read := func(file []byte) (Record, error) {
		found, readPayload, err := layout.Read(bytes.NewReader(file))
		if err == nil {
			err = readPayload(make([]byte, len(payload)))
		}
		return found, err
	}
	if found, err := read(file); err != nil || !reflect.DeepEqual(found, record) {
		t.Errorf("read %+v: %v", found, err)
	}
	for at := range file {
		changed := slices.Clone(file)
		changed[at]++
		if _, err := read(changed); err == nil || at == 8 && !strings.Contains(err.Error(), "version 2") {
			t.Errorf("a change to byte %d gives %v", at, err)
		}
	}
}
