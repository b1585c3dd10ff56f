// Package gz compresses with writers that it reuses, since a new one takes 800 KiB.
package gz

import (
	"bytes"
	"compress/gzip"
	"sync"
)

var writers = sync.Pool{New: func() any { return gzip.NewWriter(nil) }}

// Compress gives the same bytes for the same data.
func Compress(data []byte) []byte {
	var packed bytes.Buffer
	w := writers.Get().(*gzip.Writer)
	defer writers.Put(w)
	w.Reset(&packed)
	_, _ = w.Write(data) // a Buffer takes every write
	_ = w.Close()
	return packed.Bytes()
}
