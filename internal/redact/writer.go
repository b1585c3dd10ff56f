package redact

import (
	"bytes"
	"io"
	"strings"
)

// maxLine bounds what is held back. A value that is split there is found as at any other cut.
const maxLine = 1 << 20

// Writer redacts a stream, and so holds each line back until it is whole. Flush it at the end.
type Writer struct {
	Out io.Writer
	// Secrets is asked each time, since an edit can add one while a log is followed.
	Secrets func() ([]string, error)
	held    []byte
	// lead is Cut while the start of the held line has gone out.
	lead string
}

func (w *Writer) Write(text []byte) (int, error) {
	w.held = append(w.held, text...)
	whole := bytes.LastIndexByte(w.held, '\n') + 1
	if len(w.held) > maxLine {
		whole = len(w.held)
	}
	return len(text), w.pass(whole)
}

// Flush writes a last line that has no end.
func (w *Writer) Flush() error { return w.pass(len(w.held)) }

func (w *Writer) pass(length int) error {
	if length == 0 {
		return nil
	}
	secrets, err := w.Secrets()
	if err != nil {
		w.held = nil
		return err
	}
	text := strings.TrimPrefix(Text(w.lead+string(w.held[:length]), secrets), w.lead)
	if w.lead = ""; w.held[length-1] != '\n' {
		w.lead = Cut
	}
	w.held = w.held[:copy(w.held, w.held[length:])]
	_, err = io.WriteString(w.Out, text)
	return err
}
