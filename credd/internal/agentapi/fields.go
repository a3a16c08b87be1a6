package agentapi

import (
	"encoding/json/jsontext"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"quoll/credd/internal/rules"
)

// maxDepth bounds how deep a body's objects and arrays may lie, and with it what is remembered of the body.
const maxDepth = 128

// A field is the place where a value stands. The items of an array stand in the array's own.
type field struct {
	// name is as the guest wrote it, and folded as fold spells it.
	name, folded string
	use          fieldUse
}

// A fieldUse is what the provider does with a field's value.
type fieldUse int

const (
	plainField     fieldUse = iota // nothing that matters here
	opaqueField                    // nothing, also with any field inside it
	forbiddenField                 // something that reaches another host
	addressField                   // fetches it, unless it is a data: URL
	fileField                      // fetches it, if it is a URL
	modelField                     // chooses a model, which may search the web
	toolsField                     // offers the tools in it to the model
	toolTypeField                  // chooses a tool, which may run at the provider
)

// A container is an object or an array that has begun.
type container struct {
	field
	isObject bool
}

// A fieldChecker checks a body's tokens in order. It goes by each value's place alone, so it makes
// no difference which of two fields with one name the provider takes.
type fieldChecker struct {
	provider *provider
	open     []container

	// next is the place of the next value, if hasName.
	next    field
	hasName bool

	// isComplete says that the body's one object has ended.
	isComplete bool
}

func (c *fieldChecker) check(token jsontext.Token) *rules.Refusal {
	kind := token.Kind()
	if len(c.open) == 0 {
		if kind != '{' {
			return refuseSyntax()
		}
		c.open = append(c.open, container{isObject: true})
		return nil
	}
	parent := c.open[len(c.open)-1]
	switch {
	case kind == '}' || kind == ']':
		c.open = c.open[:len(c.open)-1]
		c.isComplete = len(c.open) == 0
		return nil
	case parent.isObject && !c.hasName:
		return c.checkName(parent.field, token)
	case parent.isObject:
		c.hasName = false
		return c.checkValue(c.next, token)
	}
	return c.checkValue(parent.field, token)
}

func (c *fieldChecker) checkName(parent field, token jsontext.Token) *rules.Refusal {
	c.hasName = true
	if parent.use == opaqueField {
		c.next = parent
		return nil
	}
	name := token.String()
	if !isPlainText(name) { // Some servers take ſ for s, or end a name at a NUL.
		return refuse("the name of the field " + quote(name) + " is too long, or is not plain ASCII")
	}
	folded := fold(name)
	if parent.use == toolsField && len(c.provider.toolNames) > 0 && !slices.Contains(c.provider.toolNames, folded) {
		return refuseProviderTool("the tool " + quote(name))
	}
	c.next = field{name: name, folded: folded, use: c.provider.useOf(parent.folded, folded)}
	return nil
}

func (p *provider) useOf(parent, name string) fieldUse {
	place := parent + "." + name
	switch {
	case slices.Contains(p.opaque, place):
		return opaqueField
	case slices.Contains(p.forbidden, place) || forbiddenName.MatchString(name):
		return forbiddenField
	case slices.Contains(p.toolTypeFields, place):
		return toolTypeField
	case addressName.MatchString(name):
		return addressField
	case fileName.MatchString(name):
		return fileField
	case name == "model" || name == "models":
		return modelField
	case name == "tools":
		return toolsField
	}
	return plainField
}

func (c *fieldChecker) checkValue(place field, token jsontext.Token) *rules.Refusal {
	kind := token.Kind()
	if kind == '{' || kind == '[' {
		if len(c.open) == maxDepth {
			return refuse("its body is nested more than " + strconv.Itoa(maxDepth) + " deep")
		}
		c.open = append(c.open, container{field: place, isObject: kind == '{'})
	}
	if kind == 'n' || kind == '[' || place.use == plainField || place.use == opaqueField {
		return nil
	}
	text := token.String()
	isString := kind == '"'
	switch {
	case place.use == toolTypeField && !c.provider.toolTypes.MatchString(text):
		return refuseProviderTool("the tool " + quote(text))
	case place.use == modelField && (searchingModel.MatchString(text) || !isPlainText(text)):
		return refuseProviderTool("the model " + quote(text))
	case place.use == forbiddenField,
		place.use == toolsField && kind != '{',
		place.use == addressField && isString && !strings.HasPrefix(text, "data:"),
		place.use == fileField && !strings.HasPrefix(text, "data:") && strings.Contains(text, ":"):
		return refuseProviderTool("the field " + quote(place.name))
	}
	return nil
}

// isPlainText is false for a string that has been shortened.
func isPlainText(text string) bool {
	return !strings.ContainsFunc(text, func(r rune) bool { return r > unicode.MaxASCII || unicode.IsControl(r) })
}
