package load

import (
	"errors"
	"runtime"
	"sync"

	"thimble/internal/gguf"
	"thimble/internal/graph"
	"thimble/internal/offheap"
	"thimble/internal/quant"
)

// weights hands out the file's tensors, and makes those that the file lacks.
type weights struct {
	file *gguf.File
	made [][]byte
}

func (s *weights) bytes(w *graph.Weight) ([]byte, error) {
	if w.Source == nil {
		return s.file.Tensor(w.Name).Data, nil
	}
	data, err := offheap.Reserve(w.Bytes())
	if err != nil {
		return nil, err
	}
	s.made = append(s.made, data)
	offheap.PreferHugePages(data)
	source, threads := s.file.Tensor(w.Source.Name).Data, runtime.NumCPU()
	var done sync.WaitGroup
	for thread := range threads {
		done.Go(func() {
			values := make([]float32, w.Cols)
			for row := w.Rows * thread / threads; row < w.Rows*(thread+1)/threads; row++ {
				quant.Decode(w.Source.Type, values, source[row*w.Source.RowBytes():])
				quant.Encode(w.Type, data[row*w.RowBytes():], values)
			}
		})
	}
	done.Wait()
	return data, nil
}

func (s *weights) free() (err error) {
	for _, data := range s.made {
		err = errors.Join(err, offheap.Release(data))
	}
	s.made = nil
	return err
}
