package userdata

import (
	"bytes"
	"path"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

// parseYAML returns the document's root, or nil. It leaves aliases unexpanded,
// so that they cannot multiply the work.
func (s *scanner) parseYAML(data []byte, format Format, at place) *yaml.Node {
	if s.tooLong(data, format, at) {
		return nil
	}
	var document yaml.Node
	if yaml.Unmarshal(bytes.ToValidUTF8(data, []byte("?")), &document) != nil {
		s.fail(at, "its %s is not valid YAML", format)
		return nil
	}
	if len(document.Content) == 0 {
		return nil
	}
	return document.Content[0]
}

// tooLong refuses a document whose tree would take too much memory.
func (s *scanner) tooLong(data []byte, format Format, at place) bool {
	if len(data) > MaxDocument {
		s.fail(at, "its %s is longer than the limit of %d KiB", format, MaxDocument>>10)
	}
	return len(data) > MaxDocument
}

// leftovers reads a document as plain text too, for what its tree does not
// show: comments, or all of it if it is broken. Only new sorts of secret count.
func (s *scanner) leftovers(data []byte, at place) {
	plain := &scanner{budget: s.budget, seen: map[Kind]int{}}
	plain.text(data, at)
	s.budget = min(s.budget, plain.budget)
	known := slices.Clone(s.Findings)
	for _, f := range plain.Findings {
		if !slices.ContainsFunc(known, func(k Finding) bool { return k.What == f.What }) {
			s.add(f.Kind, f.What, place{name: func() string { return f.Place }})
		}
	}
	for _, token := range plain.Tokens {
		s.addToken(token)
	}
}

var bootcmdLine = lazy(`(?m)^bootcmd:`)

// cloudConfig reads a mapping of settings, or a JSON patch that adds some.
func (s *scanner) cloudConfig(data []byte, format Format, at place) {
	defer s.leftovers(data, at)
	switch root := s.parseYAML(rendered(data), format, at); {
	case root == nil && bootcmdLine().Match(data):
		// What we cannot parse may be valid once cloud-init has rendered it.
		s.note(bootcmd, at)
	case root == nil:
	case format == CloudConfigPatch:
		for _, operation := range root.Content {
			key, _, _ := strings.Cut(strings.TrimPrefix(field(operation, "path").Value, "/"), "/")
			s.setting(key, unresolvedField(operation, "value"), at)
		}
	case root.Kind == yaml.MappingNode:
		for entry := range slices.Chunk(root.Content, 2) {
			s.setting(entry[0].Value, entry[1], at)
		}
		s.noteUnits(root, at)
	}
}

// sharedKeys are those of cloud-init's that coreos-cloudinit applies too.
var sharedKeys = []string{"write_files", "users", "hostname", "ssh_authorized_keys", "manage_etc_hosts"}

func (s *scanner) setting(key string, value *yaml.Node, at place) {
	if given := resolved(value); len(given.Content) > 0 || given.Value != "" && given.Tag != "!!null" {
		s.note(anySetting, at)
		switch {
		case key == "bootcmd":
			s.note(bootcmd, at)
		case strings.HasSuffix(key, "_modules") && (runsAlways(given) || slices.ContainsFunc(given.Content, runsAlways)):
			s.note(alwaysModule, at.named(key))
		case key == "<<":
			s.note(indirection, at)
		case key == "coreos":
			s.note(coreosSetting, at)
		case slices.Contains(sharedKeys, strings.ReplaceAll(key, "-", "_")):
			s.note(sharedSetting, at)
		}
	}
	if key != "write_files" {
		s.tree(value, at.named(key))
		return
	}
	for _, file := range value.Content {
		s.writtenFile(file, at)
	}
}

// noteUnits looks for services that would be gone or stay down after a reboot without coreos-cloudinit.
func (s *scanner) noteUnits(root *yaml.Node, at place) {
	written := map[string]bool{}
	for _, file := range field(root, "write_files").Content {
		name := field(file, "path").Value
		if written[path.Base(name)] = true; strings.HasPrefix(strings.TrimPrefix(name, "/var"), "/run/") {
			s.note(runtimeFile, at)
		}
	}
	coreos := field(root, "coreos")
	// Their settings become files under /run.
	for _, service := range []string{"etcd", "etcd2", "flannel", "fleet", "locksmith"} {
		if len(field(coreos, service).Content) > 0 {
			s.note(runtimeUnit, at)
		}
	}
	for _, unit := range field(coreos, "units").Content {
		command, own := field(unit, "command").Value, field(unit, "content").Value != "" || written[field(unit, "name").Value]
		started := command == "start" || own && strings.HasSuffix(command, "restart")
		if isTrue(field(unit, "runtime")) || started && !isTrue(field(unit, "enable")) {
			s.note(runtimeUnit, at)
		}
	}
}

func isTrue(node *yaml.Node) bool {
	var value bool
	return node.Kind == yaml.ScalarNode && node.Decode(&value) == nil && value
}

// runsAlways matches an entry such as [scripts-user, always].
func runsAlways(module *yaml.Node) bool {
	return len(module.Content) > 1 && slices.ContainsFunc(module.Content[1:], func(n *yaml.Node) bool { return n.Value == "always" })
}

func (s *scanner) writtenFile(file *yaml.Node, at place) {
	if name := field(file, "path").Value; name != "" {
		at = at.named(name)
	}
	content := field(file, "content")
	if encoding := strings.TrimSpace(field(file, "encoding").Value); content.Tag == "!!binary" || strings.HasSuffix(encoding, "64") {
		s.file(s.declaredBase64(content.Value, at), at.deeper())
		return
	}
	s.tree(file, at)
}

func (s *scanner) tree(node *yaml.Node, at place) {
	s.file([]byte(node.Value), at)
	for _, child := range node.Content {
		s.tree(child, at)
	}
}

// archive reads a list of parts, the form of Gardener's Ubuntu nodes.
func (s *scanner) archive(data []byte, at place) {
	defer s.leftovers(data, at)
	root := s.parseYAML(data, CloudConfigArchive, at)
	if root == nil {
		return
	}
	if root.Kind != yaml.SequenceNode {
		s.fail(at, "its %s is not a list", CloudConfigArchive)
		return
	}
	for i, entry := range root.Content {
		here, entry := at.member(i+1), resolved(entry)
		content, contentType := entry, field(entry, "type").Value
		if entry.Kind == yaml.MappingNode {
			content = field(entry, "content")
		}
		// An alias can repeat one long text many times, so each use is paid for.
		body := s.spend([]byte(content.Value[:min(len(content.Value), s.budget+1)]), here)
		if content.Tag == "!!binary" {
			body = s.declaredBase64(string(body), here)
		}
		if contentType == "" && formatOf(body) == Text {
			contentType = "text/cloud-config"
		}
		s.typed(body, contentType, here)
	}
}

// field returns a mapping's value, or an empty node.
func field(mapping *yaml.Node, key string) *yaml.Node { return resolved(unresolvedField(mapping, key)) }

func unresolvedField(mapping *yaml.Node, key string) *yaml.Node {
	if mapping.Kind == yaml.MappingNode {
		for entry := range slices.Chunk(mapping.Content, 2) {
			if entry[0].Value == key {
				return entry[1]
			}
		}
	}
	return &yaml.Node{}
}

func resolved(node *yaml.Node) *yaml.Node {
	if node.Alias != nil {
		return node.Alias
	}
	return node
}
