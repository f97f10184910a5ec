package table

import (
	"slices"
	"strings"
	"sync"
)

// Most text has no table, and must cost next to nothing. So a line counts as a header, and a key as
// a label, only if it holds a cue: a short text that the caller can search for along with much else.

const (
	// stems are parts of every label that is wanted.
	stems = `pass pwd key secret token credent creds credit bearer authorization kennw senha contrase wachtw
		haslo hasło lösen ароль 密码 パスワ 비밀 pin_c pinc card ccn cc_n cc-n kart carte tarjeta cartã cartao 卡号
		カード карты cvv cvc ssn social socsec national natid nat_id pesel personn personal aadha fiscal steuer
		nric sozial burgers sociale 身份 マイナ СНИЛС ИНН 주민 idnum id_num id-num identity identificat citizen
		resident government govid gov_id govt itin cedula cédula drivin driver pasap paspo paszp аспорт 护照
		account acct accn acc_n acno bban clabe konto rekening compte cuenta 账号 口座 iban routing phone telef
		teléf téléph mobile msisdn celular handy cell_n celln contact елефон 电话 手机 電話 name customer employee
		patient person holder prénom prenom apellid cognome nome nombre naam nazwis ФИО амилия 姓名 氏名 Имя
		street addr adre straße strasse anschrift direcci endere indirizzo дрес 地址 住所 birth born geburt
		naissance nacim nascim nascita geboorte ождения 出生 生年`
	// shortStems count only at the start of a word.
	shortStems = "tax cpf curp nino bsn dni tfn nif nir nhs aba fax dob mdp"
	// commonStems count only before a delimiter, since many words hold them.
	commonStems = "conta pw pan nin nie tin sin rut tel nom"
)

// A cue is in lower case, as far as it is ASCII.
type cue struct {
	text string
	role role
}

type role uint8

const (
	noCue role = iota
	stem
	shortStem
	seriesStart
	statementStart
	tagStart
	// unfinished is the role of a text that ends where it could go on as a cue.
	unfinished
)

var allCues = sync.OnceValue(func() (all []cue) {
	add := func(r role, texts ...string) {
		for _, text := range texts {
			all = append(all, cue{text, r})
		}
	}
	for _, text := range strings.Fields(stems) {
		add(stem, slices.Compact([]string{strings.ToLower(text), lowerASCII(text), lowerASCII(strings.ToUpper(text))})...)
	}
	add(stem, "id num", "cc num", "cell num", "pin code", "acc no")
	for text := range strings.FieldsSeq(commonStems) {
		for _, after := range ",;\t|\"' :\r\n" {
			add(shortStem, text+string(after))
		}
	}
	add(shortStem, "pan_n", "nin_n", "tin_n", "sin_n", "tel_n")
	add(shortStem, strings.Fields(shortStems)...)
	for digit := '0'; digit <= '9'; digit++ {
		add(seriesStart, string(digit)+"    ")
	}
	add(statementStart, "insert into", "ignore into", "replace into", "create table", "unlogged table", "temporary table")
	add(tagStart, "<table", "<tr")
	return all
})

// Cues returns the texts whose places [Reader.Read] needs, in any case of their ASCII letters. Each has three bytes or more.
func Cues() []string {
	var texts []string
	for _, c := range allCues() {
		texts = append(texts, c.text)
	}
	return texts
}

func lower(b byte) byte {
	if isUpper(b) {
		return b | 0x20
	}
	return b
}

func lowerASCII(text string) string {
	b := []byte(text)
	for i := range b {
		b[i] = lower(b[i])
	}
	return string(b)
}

var cuesByHash = sync.OnceValue(func() *cueTable {
	table := new(cueTable)
	for _, c := range allCues() {
		h := hashAt([]byte(c.text), 0)
		table[h] = append(table[h], c)
	}
	return table
})

// A cueTable holds the cues by a hash of their first three bytes.
type cueTable [1 << 11][]cue

func hashAt(text []byte, pos int) uint32 {
	three := uint32(text[pos]) | uint32(text[pos+1])<<8 | uint32(text[pos+2])<<16
	return (three | 0x202020) * 0x9E3779B1 >> 21
}

// at returns the role and the end of the cue at pos.
func (t *cueTable) at(text []byte, pos int) (role, int) {
	if pos+3 > len(text) {
		return unfinished, pos
	}
	found := noCue
	for _, c := range t[hashAt(text, pos)] {
		n := 0
		for n < len(c.text) && pos+n < len(text) && lower(text[pos+n]) == c.text[n] {
			n++
		}
		switch end := pos + n; {
		case n < len(c.text) && end == len(text):
			found = unfinished
		case n < len(c.text):
		case c.role != shortStem || !isLetter(at(text, pos-1)) || isLower(text[pos-1]) && isUpper(text[pos]):
			return c.role, end
		}
	}
	return found, pos
}

// hasStem reports whether a stem starts in a part of the text. The byte after the part can end one.
func hasStem(text []byte, s span) bool {
	text = text[:min(len(text), s.to+1)]
	cues := cuesByHash()
	for pos := s.from; pos+3 <= len(text); pos++ {
		if len(cues[hashAt(text, pos)]) == 0 {
			continue
		}
		if r, _ := cues.at(text, pos); (r == stem || r == shortStem) && !inExpression(text, pos) {
			return true
		}
	}
	return false
}

// setCues finds the cues in the text that was kept from the last call, and checks the places that the caller gives in the rest.
func (in *input) setCues(from, kept int, places []int) {
	in.stems, in.starts = in.stems[:0], in.starts[:0]
	cues, last := cuesByHash(), -1
	note := func(pos int) {
		if pos <= last {
			return
		}
		last = pos
		switch r, _ := cues.at(in.text, pos); r {
		case stem, shortStem:
			if !inExpression(in.text, pos) {
				in.stems = append(in.stems, pos)
			}
		case seriesStart:
			in.stems = append(in.stems, pos)
		case statementStart, tagStart, unfinished:
			in.starts = append(in.starts, pos)
		}
	}
	for pos := from; pos < kept; pos++ {
		if pos+3 > len(in.text) || len(cues[hashAt(in.text, pos)]) > 0 {
			note(pos)
		}
	}
	for _, place := range places {
		note(kept + place)
	}
}

// inExpression reports whether the word at pos has a sign after it that no label has.
func inExpression(text []byte, pos int) bool {
	end := pos
	for end < pos+maxLabel && isWord(at(text, end)) {
		end++
	}
	switch next, after := at(text, end), at(text, end+1); next {
	case '(', '[', '=', ']':
		return true
	case ')':
		return after != ' '
	case ' ', ',', '.', ':':
		// Half of the cues in source code are "name". In a header with such spacing, another label must be the cue.
		spaced := next == '.' || next != ' ' && after == ' ' || next == ' ' && (isLower(after) || after == '=')
		return spaced && lower(text[pos]) == 'n' && lower(text[pos+2]) == 'm'
	default:
		return false
	}
}

// nextOf drops the places before pos from a list that is in order, and returns the first that is left, or else the end of the text.
func (in *input) nextOf(places *[]int, pos int) int {
	for len(*places) > 0 && (*places)[0] < pos {
		*places = (*places)[1:]
	}
	if len(*places) == 0 {
		return len(in.text)
	}
	return (*places)[0]
}

// lineStart returns where the line that holds pos starts, but not a place before limit.
func lineStart(text []byte, limit, pos int) int {
	for ; pos > limit; pos-- {
		if b := text[pos-1]; b <= '\r' && (b == '\n' || b == '\r') {
			break
		}
	}
	return pos
}
