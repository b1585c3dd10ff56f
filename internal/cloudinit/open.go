package cloudinit

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
)

// maxScript is far more than 64 steps can come to, and keeps a forged document from filling the memory.
const maxScript = 64 << 20

// Open gives back the Input of a document that this or an earlier release composed.
func Open(doc []byte) (Input, error) {
	in, err := open(doc)
	if err != nil {
		return Input{}, fmt.Errorf("cannot read the stored user-data: %w", err)
	}
	return in, nil
}

func open(doc []byte) (Input, error) {
	message, err := readMessage(doc)
	switch found := message.header.Get(formatHeader); {
	case err != nil || found == "":
		return Input{}, errors.New("it was not written by Sandbar")
	case found != format:
		return Input{}, errors.New("it was written by a later release of Sandbar")
	case !bytes.HasSuffix(doc, []byte("\n--"+boundary+"--\n")):
		return Input{}, errors.New("it is cut short")
	}
	children, err := message.children()
	if err != nil {
		return Input{}, err
	}
	var in Input
	sources := map[string]map[int]part{sourceBoothook: {}, sourceScript: {}, sourceTemplate: {}, sourceSandbox: {}}
	for _, child := range children {
		source, number, _ := strings.Cut(child.header.Get(sourceHeader), " ")
		index, _ := strconv.Atoi(number)
		if parts, ok := sources[source]; ok {
			parts[index] = child.leaf()
		}
	}
	if err := readRecord(sources[sourceBoothook][0].body, &in); err != nil {
		return Input{}, errors.New("its boothook is missing or damaged")
	}
	if p, ok := sources[sourceScript][0]; ok {
		if in.Script, err = readScript(p.body); err != nil {
			return Input{}, errors.New("its script is damaged")
		}
	}
	in.TemplateUserData = rejoin(sources[sourceTemplate], templatePrefix)
	in.UserData = rejoin(sources[sourceSandbox], "")
	return in, nil
}

func rejoin(numbered map[int]part, prefix string) []byte {
	var parts []part
	for _, index := range slices.Sorted(maps.Keys(numbered)) {
		p := numbered[index]
		p.filename = strings.TrimPrefix(p.filename, prefix)
		parts = append(parts, p)
	}
	return join(parts)
}

// decodeLine decodes the base64 on the first line that has this start.
func decodeLine(body []byte, start string) ([]byte, error) {
	_, rest, _ := bytes.Cut(body, []byte("\n"+start))
	line, _, _ := bytes.Cut(rest, []byte("\n"))
	return base64.StdEncoding.AppendDecode(nil, bytes.TrimSuffix(line, []byte(`"`)))
}

func readRecord(hook []byte, in *Input) error {
	encoded, err := decodeLine(hook, recordLine)
	if err != nil {
		return err
	}
	var stored record
	if err := json.Unmarshal(encoded, &stored); err != nil {
		return err
	}
	in.Machine, in.Agent, in.SSHAuthorizedKeys = stored.Machine, (*AgentKeys)(stored.Agent), stored.SSHAuthorizedKeys
	for _, v := range stored.Volumes {
		in.Volumes = append(in.Volumes, Volume(v))
	}
	return nil
}

func readScript(config []byte) ([]byte, error) {
	packed, err := decodeLine(config, scriptLine)
	if err != nil {
		return nil, err
	}
	script, err := gunzip(packed, maxScript+1)
	if len(script) > maxScript {
		return nil, errors.New("too long")
	}
	return script, err
}
