package scan

import (
	"bytes"
	"encoding/csv"
	"encoding/json"
	"encoding/xml"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strings"

	"go.yaml.in/yaml/v3"
	"golang.org/x/net/html"
)

// A docFormat writes random documents, and reads one with a real parser.
type docFormat struct {
	name  string
	write func(generator) string
	parse func(string) ([]docToken, error)
}

// A docToken is a piece of structure, and the text that it holds, if any.
type docToken struct{ kind, text string }

var docFormats = []docFormat{
	{"JSON", generator.jsonDocument, parseJSON},
	{"YAML", generator.yamlDocument, parseYAML},
	{"XML", generator.xmlDocument, parseXML},
	{"HTML", generator.htmlDocument, parseHTML},
	{"CSV", generator.csvDocument, parseCSV},
}

// docField returns a name and a text. Most hold a finding, alone or between awkward characters.
func (g generator) docField() (name, text string) {
	name = pick(g, "id", "note", "items", "x", "value", "total")
	switch g.IntN(12) {
	case 0:
		return pick(g, "password", "DB_PASSWORD"), g.like(`[A-Z][a-z]{3}\d[a-zA-Z0-9]{6}[!#$%*<>&"'\\\]},;: ]?[a-z]?`)
	case 1:
		return pick(g, "api_key", "secret"), g.like(`[a-zA-Z0-9]{32}`)
	case 2:
		text = g.vendorSample().text
	case 3, 4:
		text = g.otherSecret().text
	case 5:
		text = g.personal(pick(g, personalClasses...)).text
	case 6:
		text = pick(g, encodings[:11]...).encode(g.token())
	case 7:
		key := g.privateKey(3)
		text = pick(g, key, key+"\n", key[:150])
	case 8:
		text = pick(g, "plain words", "", "true", "a: b", "é")
	default:
		text = pick(g, g.token(), g.jwt(), g.card(), g.iban(), g.like(`[a-z]{5}@example\.com`))
	}
	if g.IntN(2) == 0 {
		edges := []string{"", "", " and more", "see ", `"`, "'", `\`, "\n", "]", "]>", "}", ",", "<", "&", " #", ": ", "\t", "é", "- "}
		text = pick(g, edges...) + text + pick(g, edges...)
	}
	return name, text
}

// docTree returns nested mappings and sequences, in every style that YAML has.
func (g generator) docTree(depth int) *yaml.Node {
	node := &yaml.Node{Kind: pick(g, yaml.MappingNode, yaml.MappingNode, yaml.SequenceNode), Style: pick(g, 0, 0, 0, yaml.FlowStyle)}
	scalar := func(text string) *yaml.Node {
		style := pick(g, 0, 0, 0, yaml.DoubleQuotedStyle, yaml.SingleQuotedStyle, yaml.LiteralStyle, yaml.FoldedStyle)
		return &yaml.Node{Kind: yaml.ScalarNode, Tag: "!!str", Value: text, Style: style}
	}
	used := map[string]bool{}
	for range 1 + g.IntN(4) {
		name, text := g.docField()
		value := scalar(text)
		switch n := g.IntN(10); {
		case n < 2 && depth > 0:
			value = g.docTree(depth - 1)
		case n == 2:
			number := pick(g, "", "-") + withLuhn(g.like(`4\d{14}`)) + pick(g, "", "", ".0", ".25", "e3", ".0E-2")
			value = &yaml.Node{Kind: yaml.ScalarNode, Value: number}
		case n == 3:
			value.Anchor = g.like(`[a-z]{6}`)
		case n == 4 && node.Style == 0 && !strings.Contains(text, "\n"):
			value.LineComment = "was " + g.token()
		}
		if g.IntN(5) == 0 {
			name = pick(g, "", "", "for ") + pick(g, g.token(), g.like(`[a-z]{5}@example\.com`))
		}
		if node.Kind == yaml.SequenceNode {
			node.Content = append(node.Content, value)
		} else if !used[name] {
			used[name] = true
			key := scalar(name)
			key.Style = pick(g, 0, 0, yaml.DoubleQuotedStyle, yaml.SingleQuotedStyle)
			node.Content = append(node.Content, key, value)
		}
	}
	return node
}

func (g generator) lineEnds(text string) string {
	return strings.ReplaceAll(text, "\n", pick(g, "\n", "\n", "\r\n"))
}

func (g generator) yamlDocument() string {
	out := bytes.NewBufferString(pick(g, "", "", "---\n", "# settings\n\n", "\ufeff", "%YAML 1.1\n---\n"))
	encoder := yaml.NewEncoder(out)
	encoder.SetIndent(pick(g, 2, 4))
	if g.IntN(2) == 0 {
		encoder.CompactSeqIndent()
	}
	for range pick(g, 1, 1, 2) {
		if err := encoder.Encode(g.docTree(3)); err != nil {
			panic(err)
		}
	}
	if err := encoder.Close(); err != nil {
		panic(err)
	}
	return g.lineEnds(strings.TrimSuffix(out.String(), pick(g, "", "", "\n")))
}

func (g generator) jsonDocument() string {
	var value func(*yaml.Node) any
	value = func(node *yaml.Node) any {
		switch {
		case node.Kind == yaml.MappingNode:
			object := map[string]any{}
			for i := 0; i < len(node.Content); i += 2 {
				object[node.Content[i].Value] = value(node.Content[i+1])
			}
			return object
		case node.Kind == yaml.SequenceNode:
			var array []any
			for _, item := range node.Content {
				array = append(array, value(item))
			}
			return array
		case node.Tag == "":
			return json.Number(node.Value)
		default:
			return node.Value
		}
	}
	var out bytes.Buffer
	encoder := json.NewEncoder(&out)
	encoder.SetIndent("", pick(g, "", "", "  ", "\t"))
	encoder.SetEscapeHTML(g.IntN(2) == 0)
	for range pick(g, 1, 1, 4) {
		if err := encoder.Encode(value(g.docTree(3))); err != nil {
			panic(err)
		}
	}
	return g.lineEnds(strings.TrimSuffix(out.String(), pick(g, "", "\n")))
}

func (g generator) xmlDocument() string {
	out := pick(g, "", xml.Header) + "<r>"
	for range 1 + g.IntN(5) {
		name, text := g.docField()
		var full strings.Builder
		if err := xml.EscapeText(&full, []byte(text)); err != nil {
			panic(err)
		}
		least := strings.NewReplacer("&", "&amp;", "<", "&lt;", "]]>", "]]&gt;").Replace(text)
		out += pick(g,
			fmt.Sprintf("<%s>%s</%[1]s>", name, full.String()),
			fmt.Sprintf("<%s>%s</%[1]s>", name, least),
			fmt.Sprintf(`<a %s="%s" b="1"/>`, name, full.String()),
			fmt.Sprintf(`<add key='%s' value='%s'></add>`, name, full.String()),
			fmt.Sprintf("<%s><![CDATA[%s]]></%[1]s>", name, strings.ReplaceAll(text, "]]>", "")),
			fmt.Sprintf("<!--%s=%s-->", name, strings.ReplaceAll(text, "-", "")),
		) + pick(g, "", "\n  ")
	}
	return g.lineEnds(out + "</r>")
}

func (g generator) htmlDocument() string {
	out := pick(g, "", "<!DOCTYPE html>\n<html><body>")
	for range 1 + g.IntN(5) {
		name, text := g.docField()
		escaped := html.EscapeString(text)
		word := regexp.MustCompile("[\\s=`]").ReplaceAllString(escaped, "") + "x"
		out += pick(g,
			fmt.Sprintf("<p>%s: %s</p>", name, escaped),
			fmt.Sprintf("<pre>%s</pre>", escaped),
			fmt.Sprintf("<p>%s</p>", strings.ReplaceAll(escaped, "\n", "<br>\n")),
			fmt.Sprintf("<table><tr><th>%s</th><td>%s</td></tr></table>", name, escaped),
			fmt.Sprintf(`<input name="%s" value="%s">`, name, escaped),
			fmt.Sprintf(`<a href='/x?%s=%s'>link</a>`, name, escaped),
			fmt.Sprintf("<span data-%s=%s>text</span>", name, word),
			fmt.Sprintf("<script>if (a<b) %s = %q</script>", name, text),
		) + pick(g, "", "\n")
	}
	return out + "<i>end</i>"
}

func (g generator) csvDocument() string {
	rows := make([][]string, 2+g.IntN(3))
	for range 2 + g.IntN(3) {
		name, _ := g.docField()
		rows[0] = append(rows[0], name)
		for i := 1; i < len(rows); i++ {
			_, text := g.docField()
			rows[i] = append(rows[i], text)
		}
	}
	if g.IntN(2) == 0 {
		rows = rows[1:]
		rows[0][0] = "17" // With no header, a first cell such as "a: b" would be YAML too.
	}
	var out bytes.Buffer
	if g.IntN(3) == 0 {
		for _, row := range rows {
			for i, cell := range row {
				row[i] = `"` + strings.ReplaceAll(cell, `"`, `""`) + `"`
			}
			out.WriteString(strings.Join(row, ",") + "\n")
		}
	} else if err := csv.NewWriter(&out).WriteAll(rows); err != nil {
		panic(err)
	}
	return g.lineEnds(out.String())
}

// untilEOF calls next until it fails, which is no error at the end of the input.
func untilEOF(next func() error) error {
	for {
		if err := next(); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
	}
}

func parseJSON(text string) (tokens []docToken, err error) {
	whole, decoder := json.NewDecoder(strings.NewReader(text)), json.NewDecoder(strings.NewReader(text))
	if err := untilEOF(func() error { return whole.Decode(new(json.RawMessage)) }); err != nil {
		return nil, err
	}
	decoder.UseNumber()
	err = untilEOF(func() error {
		token, err := decoder.Token()
		if delimiter, ok := token.(json.Delim); ok {
			tokens = append(tokens, docToken{kind: delimiter.String()})
		} else if err == nil {
			tokens = append(tokens, docToken{"scalar", fmt.Sprint(token)})
		}
		return err
	})
	return tokens, err
}

func parseYAML(text string) (tokens []docToken, err error) {
	var walk func(*yaml.Node)
	walk = func(node *yaml.Node) {
		tokens = append(tokens, docToken{fmt.Sprint(node.Kind, len(node.Content), node.Anchor), node.Value})
		for _, child := range node.Content {
			walk(child)
		}
	}
	decoder := yaml.NewDecoder(strings.NewReader(text))
	err = untilEOF(func() error {
		var node yaml.Node
		if err := decoder.Decode(&node); err != nil {
			return err
		}
		walk(&node)
		return node.Decode(new(any)) // This refuses equal keys.
	})
	return tokens, err
}

func parseXML(text string) (tokens []docToken, err error) {
	decoder := xml.NewDecoder(strings.NewReader(text))
	err = untilEOF(func() error {
		token, err := decoder.Token()
		switch token := token.(type) {
		case xml.StartElement:
			tokens = append(tokens, docToken{kind: "<" + token.Name.Local})
			for _, attribute := range token.Attr {
				tokens = append(tokens, docToken{"@" + attribute.Name.Local, attribute.Value})
			}
		case xml.EndElement:
			tokens = append(tokens, docToken{kind: "/" + token.Name.Local})
		case xml.CharData:
			tokens = append(tokens, docToken{"text", string(token)})
		case xml.Comment:
			tokens = append(tokens, docToken{"comment", string(token)})
		}
		return err
	})
	return tokens, err
}

func parseHTML(text string) (tokens []docToken, err error) {
	root, err := html.Parse(strings.NewReader(text))
	if err != nil {
		return nil, err
	}
	for node := range root.Descendants() {
		depth := 0
		for range node.Ancestors() {
			depth++
		}
		if node.Type != html.ElementNode {
			tokens = append(tokens, docToken{fmt.Sprint(depth, node.Type), node.Data})
			continue
		}
		tokens = append(tokens, docToken{kind: fmt.Sprint(depth, "<", node.Data)})
		for _, attribute := range node.Attr {
			tokens = append(tokens, docToken{"@" + attribute.Key, attribute.Val})
		}
	}
	return tokens, nil
}

func parseCSV(text string) (tokens []docToken, err error) {
	rows, err := csv.NewReader(strings.NewReader(text)).ReadAll()
	for _, row := range rows {
		for column, cell := range row {
			tokens = append(tokens, docToken{fmt.Sprint(column), cell})
		}
	}
	return tokens, err
}
