package tokenizer

import (
	"container/heap"
	"errors"
	"slices"
	"strings"
	"unicode/utf8"

	"thimble/internal/gguf"
)

// byteOfRune undoes the mapping by which vocabularies spell every byte as a printable character.
var byteOfRune = func() (bytes [256 + 68]byte) {
	spare := 256
	for b := range 256 {
		if printable := b >= 33 && b <= 126 || b >= 161 && b != 173; printable {
			bytes[b] = byte(b)
		} else {
			bytes[spare] = byte(b)
			spare++
		}
	}
	return bytes
}()

func unmapBytes(text string) string {
	var bytes strings.Builder
	for _, r := range text {
		if int(r) < len(byteOfRune) {
			bytes.WriteByte(byteOfRune[r])
		} else {
			bytes.WriteRune(r)
		}
	}
	return bytes.String()
}

type merge struct{ rank, result int32 }

func (t *Tokenizer) readMerges(meta gguf.Meta) error {
	lines, ok := meta.Strings(prefix + "merges")
	if !ok {
		return errors.New("the vocabulary has no merges")
	}
	t.merges = make(map[[2]int32]merge, len(lines))
	for rank := len(lines) - 1; rank >= 0; rank-- { // so that the first of two equal lines wins
		left, right, _ := strings.Cut(lines[rank], " ")
		if t.split.characters {
			left, right = strings.ReplaceAll(left, spaceMark, " "), strings.ReplaceAll(right, spaceMark, " ")
		} else {
			left, right = unmapBytes(left), unmapBytes(right)
		}
		a, hasLeft := t.ids[left]
		b, hasRight := t.ids[right]
		if result, ok := t.ids[left+right]; ok && hasLeft && hasRight {
			t.merges[[2]int32{a, b}] = merge{int32(rank), result}
		}
	}
	return nil
}

// symbol is a token in a doubly linked list. One that was merged into its left neighbour has the id None.
type symbol struct{ id, previous, next int32 }

// candidate is a merge of the symbol at left with the next, if they still hold the pair.
type candidate struct {
	merge
	left int32
	pair [2]int32
}

type candidates []candidate

func (c candidates) Len() int      { return len(c) }
func (c candidates) Swap(i, j int) { c[i], c[j] = c[j], c[i] }
func (c candidates) Less(i, j int) bool {
	return c[i].rank < c[j].rank || c[i].rank == c[j].rank && c[i].left < c[j].left
}

// Push and Pop only complete heap.Interface: going through them would allocate for each merge.
func (c *candidates) Push(x any) { *c = append(*c, x.(candidate)) }
func (c *candidates) Pop() any {
	*c = (*c)[:len(*c)-1]
	return nil
}

// merger keeps its memory from one piece to the next.
type merger struct {
	*Tokenizer
	symbols []symbol
	queue   candidates
}

func (t *Tokenizer) mergeAll(ids []int32, text string) []int32 {
	m := &merger{Tokenizer: t}
	if t.split.characters {
		return m.encodeCharacters(ids, text)
	}
	for len(text) > 0 {
		n := t.split.next(text)
		if id, ok := t.wholeWord(text[:n]); ok {
			ids = append(ids, id)
		} else {
			ids = m.encode(ids, text[:n])
		}
		text = text[n:]
	}
	return ids
}

func (t *Tokenizer) wholeWord(piece string) (id int32, ok bool) {
	if t.split.wholeWords {
		id, ok = t.ids[piece]
	}
	return id, ok
}

// first gives the token that a text starts with before any merge, and its length.
func (m *merger) first(text string) (id int32, size int) {
	if m.split.characters {
		_, size = utf8.DecodeRuneInString(text)
		if id, ok := m.ids[text[:size]]; ok {
			return id, size
		}
	}
	return m.bytes[text[0]], 1
}

func (m *merger) encode(ids []int32, piece string) []int32 {
	m.symbols, m.queue = slices.Grow(m.symbols[:0], len(piece)), slices.Grow(m.queue, len(piece))
	for piece != "" {
		id, size := m.first(piece)
		if at := int32(len(m.symbols)); id != None { // some vocabularies lack rare bytes, and their own tokenizers drop them
			m.symbols = append(m.symbols, symbol{id, at - 1, at + 1})
		}
		piece = piece[size:]
	}
	end := int32(len(m.symbols))
	for left := range end {
		m.consider(left)
	}
	for len(m.queue) > 0 {
		best := m.queue[0]
		heap.Pop(&m.queue)
		left := &m.symbols[best.left]
		if left.id != best.pair[0] || left.next == end || m.symbols[left.next].id != best.pair[1] {
			continue
		}
		right := &m.symbols[left.next]
		left.id, left.next, right.id = best.result, right.next, None
		if left.next < end {
			m.symbols[left.next].previous = best.left
		}
		m.consider(left.previous)
		m.consider(best.left)
	}
	for at := int32(0); at < end; at = m.symbols[at].next {
		ids = append(ids, m.symbols[at].id)
	}
	return ids
}

func (m *merger) consider(left int32) {
	if left < 0 || int(m.symbols[left].next) == len(m.symbols) {
		return
	}
	pair := [2]int32{m.symbols[left].id, m.symbols[m.symbols[left].next].id}
	if found, ok := m.merges[pair]; ok {
		m.queue = append(m.queue, candidate{found, left, pair})
		heap.Fix(&m.queue, len(m.queue)-1)
	}
}
