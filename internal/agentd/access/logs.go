package access

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"syscall"

	"sandbar.dev/sandbar/internal/journal"
)

// logs serves the logs below a guest's root. Following one is the client's work, since it must outlast a reboot.
type logs struct{ root string }

func (l logs) register(mux *http.ServeMux) {
	mux.HandleFunc("GET /v1/logs/step", l.serveStep)
	mux.HandleFunc("GET /v1/logs/cloud-init", func(w http.ResponseWriter, r *http.Request) {
		serveLog(w, r, filepath.Join(l.root, "var/log/cloud-init-output.log"))
	})
}

func (l logs) serveStep(w http.ResponseWriter, r *http.Request) {
	steps, err := journal.Logs(l.root)
	if err != nil {
		refuse(w, err)
		return
	}
	run, name := r.URL.Query().Get("run"), r.URL.Query().Get("name")
	i := slices.IndexFunc(steps, func(step journal.Log) bool { return step.Name == name && fmt.Sprint(step.Run) == run })
	if i < 0 {
		refuse(w, fmt.Errorf("run %s of the guest's recipe has no step %q", run, name))
		return
	}
	serveLog(w, r, steps[i].Path)
}

// serveLog sends what the file holds now, from the offset on. A log that does not exist yet is empty.
func serveLog(w http.ResponseWriter, r *http.Request, path string) {
	offset, err := strconv.ParseUint(r.URL.Query().Get("offset"), 10, 63)
	if err != nil {
		refuse(w, fmt.Errorf("offset: %w", err))
		return
	}
	file, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0) // a FIFO must not block the open
	if errors.Is(err, fs.ErrNotExist) {
		return
	}
	if err != nil {
		refuse(w, err)
		return
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		refuse(w, err)
		return
	}
	w.Header().Set("Content-Type", "application/octet-stream")
	if _, err := io.Copy(w, io.NewSectionReader(file, int64(offset), max(0, info.Size()-int64(offset)))); err != nil {
		panic(http.ErrAbortHandler) // a reply that ended well would pass for the whole log
	}
}
