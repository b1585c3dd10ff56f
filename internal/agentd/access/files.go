package access

import (
	"net/http"
	"strconv"

	"sandbar.dev/sandbar/internal/archive"
	"sandbar.dev/sandbar/internal/frame"
)

func serveDownload(w http.ResponseWriter, r *http.Request) {
	query := r.URL.Query()
	who, err := findAccount(query.Get("user"))
	if err != nil {
		refuse(w, err)
		return
	}
	source, err := archive.Open(who.resolve(query.Get("path")))
	if err != nil {
		refuse(w, err)
		return
	}
	w.Header().Set("Sandbar-Size", strconv.FormatInt(source.Size, 10))
	out := startFrames(w)
	// A frame that cannot be sent has nobody to reach.
	source.Skipped = func(name string) { _ = out.Send(frame.Skipped, []byte(name)) }
	_ = out.Finish(source.Pack(out.Stream(frame.Data)))
}

func serveUpload(w http.ResponseWriter, r *http.Request) {
	query := r.URL.Query()
	who, err := findAccount(query.Get("user"))
	if err != nil {
		refuse(w, err)
		return
	}
	target := archive.Target{Path: who.resolve(query.Get("path")), Name: query.Get("name")}
	if query.Get("user") != "" {
		target.Owner = &archive.Owner{UID: who.uid, GID: who.gid}
	}
	if err := target.Unpack(r.Body); err != nil {
		refuse(w, err)
	}
}
