package gcpsim

import "strings"

// mask is a parsed "fields" parameter. A nil mask selects everything.
type mask map[string]mask

// parseMask reads a selection such as "a,b/c,d(e,f)".
func parseMask(text string) (m mask, valid bool) {
	if text == "" {
		return nil, true
	}
	m = mask{}
	rest, valid := m.readList(text)
	return m, valid && rest == ""
}

func (m mask) readList(text string) (rest string, valid bool) {
	for {
		if text, valid = m.readField(text); !valid || !strings.HasPrefix(text, ",") {
			return text, valid
		}
		text = text[1:]
	}
}

func (m mask) readField(text string) (rest string, valid bool) {
	end := strings.IndexAny(text+",", ",/()")
	name, rest := text[:end], text[end:]
	if name == "" {
		return "", false
	}
	if rest == "" || rest[0] == ',' || rest[0] == ')' {
		m[name] = nil
		return rest, true
	}
	if m[name] == nil {
		m[name] = mask{}
	}
	if rest[0] == '/' {
		return m[name].readField(rest[1:])
	}
	rest, valid = m[name].readList(rest[1:])
	rest, closed := strings.CutPrefix(rest, ")")
	return rest, valid && closed
}

func schema(text string) mask {
	m, _ := parseMask(text)
	return m
}

func (m mask) within(schema mask) bool {
	for name, inner := range m {
		if allowed, known := schema[name]; !known || !inner.within(allowed) {
			return false
		}
	}
	return true
}

// cut removes from o what the mask does not select.
func (m mask) cut(o object) {
	if m == nil {
		return
	}
	for name, value := range o {
		inner, selected := m[name]
		if !selected {
			delete(o, name)
			continue
		}
		switch value := value.(type) {
		case object:
			inner.cut(value)
		case []object:
			for _, element := range value {
				inner.cut(element)
			}
		}
	}
}
