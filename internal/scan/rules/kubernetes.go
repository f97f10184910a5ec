package rules

import "bytes"

// kubernetesRules find the data of a Secret, which kubectl prints before its kind.
func kubernetesRules() []*Rule {
	const (
		class    = "kubernetes-secret-yaml"
		comments = `(?: {0,8}#[^\n]*\n)*`
		yamlData = `data:\r?\n` + comments + ` {1,8}((?:(?:[\w.-]+: |#)[^\n]*\n {1,8}){0,40}[\w.-]{1,253}: ["']?` + b64 + `{4,}=*["']?)`
		yamlKind = `(?:\r?\n {1,8}[\w.-]+: (?:""|''))*\r?\n(?: {0,4}immutable: \w+\r?\n)? {0,4}kind: Secret\b`

		jsonKey   = `\s*"[\w.-]+": ?"`
		jsonData  = `"data": ?\{` + jsonKey + `((?:` + b64 + `*=*",` + jsonKey + `)*` + b64 + `*=*)"\s*\}`
		version   = `"apiVersion": ?"v1",\s*`
		immutable = `(?:"immutable": ?\w+,\s*)?`
		jsonKind  = `"kind": ?"Secret"`
	)
	const metadata = `(?:"metadata":(?s:.){1,1000}?\},\s*)?(?:"type": ?"[\w./-]+",\s*)?`
	return []*Rule{
		inParts(class, `kind: "?Secret"?\r?\n(?:[ a-z#][^\n]*\n|\r?\n){0,20}?`+yamlData, yamlValues),
		inParts(class, `apiVersion: v1\r?\n`+comments+` {0,4}`+yamlData+yamlKind, yamlValues),
		inParts(class, jsonKind+`,\s*(?:`+version+`)?`+metadata+immutable+jsonData, jsonValues),
		inParts(class, version+jsonData+`,\s*`+immutable+jsonKind, jsonValues),
	}
}

var yamlValue = lazyRegexp(`: +["']?([^\s"'{|>#][^\s"']*)`)

// yamlValues returns the values in the lines of a mapping.
func yamlValues(m Match) []Part {
	var parts []Part
	for _, at := range yamlValue().FindAllSubmatchIndex(m.Value, -1) {
		parts = append(parts, Part{at[2], at[3]})
	}
	return parts
}

// jsonValues returns the values of an object of strings, in a text that runs from inside the first to inside the last.
func jsonValues(m Match) []Part {
	var parts []Part
	from := 0
	for i, piece := range bytes.Split(m.Value, []byte(`"`)) {
		if i%4 == 0 && len(piece) > 0 {
			parts = append(parts, Part{from, from + len(piece)})
		}
		from += len(piece) + 1
	}
	return parts
}
