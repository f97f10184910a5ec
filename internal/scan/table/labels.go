package table

import (
	"bytes"
	"hash/maphash"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/sluice-run/sluice/internal/scan/rules"
)

// Kind is what a column holds. It is an index of Classes.
type Kind uint8

const (
	none Kind = iota
	password
	key
	card
	cardCode
	ssn
	nationalID
	passport
	account
	iban
	routing
	phone
	name
	address
	birthDate
	// The rest hold nothing to find, and tell what their table is about.
	aboutPeople
	aboutLogins
	aboutThings

	// vague marks a label with other meanings, such as "name" or "key". Its values must look the part.
	vague Kind = 0x80
)

// Classes holds the class and the category of each kind that a cell can have.
//
// Names, addresses and birth dates share the category of e-mail addresses. Policy masks a category
// that it does not list, so with a new one, every bundle written earlier would start to mask them.
var Classes = [...]struct{ Class, Category string }{
	password:   {"password", rules.Secret},
	key:        {"generic-api-key", rules.Secret},
	card:       {"card", rules.Card},
	cardCode:   {"card-security-code", rules.Card},
	ssn:        {"us-ssn", rules.NationalID},
	nationalID: {"national-id-number", rules.NationalID},
	passport:   {"passport-number", rules.NationalID},
	account:    {"account-number", rules.BankAccount},
	iban:       {"iban", rules.BankAccount},
	routing:    {"us-bank-routing", rules.BankAccount},
	phone:      {"phone", rules.Phone},
	name:       {"person-name", rules.Email},
	address:    {"street-address", rules.Email},
	birthDate:  {"birth-date", rules.Email},
}

// wanted reports whether values of the kind are looked for.
func (k Kind) wanted() bool { return k&^vague != none && k&^vague < aboutPeople }

func (k Kind) secret() bool { return k&^vague == password || k&^vague == key }

// A term is a label in lower case with its words run together, and how much else a label that holds it may say.
type term struct {
	kind  Kind
	place place
}

type place uint8

const (
	alone    place = iota // "name", but not "file name"
	atEnd                 // "billing address", but not "address type"
	anywhere              // "ssn" in "ssn of spouse"
)

var vocabulary = sync.OnceValue(func() map[string]term {
	all := map[string]term{}
	add := func(kind Kind, p place, terms string) {
		for t := range strings.FieldsSeq(terms) {
			all[t] = term{kind, p}
		}
	}
	add(password, alone, "contraseña mdp motdepasse wachtwoord hasło haslo lösenord пароль 密码 パスワード 비밀번호 pincode")
	add(password|vague, alone, "pass")
	add(key|vague, alone, "key keys")
	add(card, atEnd, `card cards cardnumber cardno cardnum creditcard debitcard ccnum ccnumber ccn cc pan primaryaccount
		kreditkarte kartennummer kreditkartennummer carte tarjeta cartão cartao 卡号 カード番号 карты`)
	add(cardCode, atEnd, "cvv cvc cardsecuritycode")
	add(ssn, anywhere, "ssn ssns socialsecurity socialsecuritynumber socsec")
	add(nationalID, anywhere, `nationalid nationalidentity nationalidentification nationalinsurance socialinsurance taxid
		taxpayerid taxpayer taxidentification cpf pesel personnummer aadhaar aadhar codicefiscale steuerid
		curp nino bsn dni nric sozialversicherungsnummer burgerservicenummer sécuritésociale securitesociale
		身份证 身份证号 身份证号码 マイナンバー снилс инн 주민등록번호`)
	add(nationalID, atEnd, `idcard identitycard idnumber identitynumber identificationnumber personalid personalnumber citizenid
		residentid governmentid govid govtid natid taxnumber taxcode fiscalcode taxfile tfn nin nif nie nir
		nhs itin tin sin rut cedula cédula driverslicense driverlicense drivinglicence driverslicence`)
	add(passport, anywhere, `passport passports passportnumber passportno passnummer reisepass passeport pasaporte passaporte
		passaporto paspoort paszport паспорт 护照 护照号 护照号码`)
	add(account, atEnd, `accountnumber accountno accountnum accountnr accountnbr acctnumber acctno acctnum acctnbr accno
		accnum accnumber acno bankaccount bankacct checkingaccount savingsaccount bban clabe kontonummer
		kontonr rekeningnummer numérodecompte numerodecuenta númerodecuenta 账号 口座番号`)
	add(account|vague, atEnd, "account acct konto compte cuenta conta")
	add(iban, anywhere, "iban")
	add(routing, atEnd, "routing aba")
	add(phone, atEnd, `phone phones phonenumber telephone tel mobile cellphone fax msisdn telefon telefonnummer téléphone
		teléfono telefono telefone telefoon celular handy contactnumber contactno cellnumber телефон 电话 手机
		手机号 電話番号`)
	add(name, atEnd, `firstname lastname fullname surname givenname familyname middlename maidenname legalname forename
		fname lname cardholder accountholder nameoncard vorname nachname prénom prenom apellido
		apellidos cognome sobrenome achternaam voornaam nazwisko фио фамилия 姓名 氏名`)
	for _, person := range people {
		add(name, atEnd, person+"name "+person+"names "+person+"sname nameof"+person)
	}
	add(name, atEnd, "namefirst namelast namegiven namefamily")
	add(name|vague, alone, "name names customer employee patient person nom nombre nome naam имя")
	add(address, atEnd, `street streetaddress homeaddress postaladdress mailingaddress billingaddress shippingaddress
		deliveryaddress addressline straße strasse anschrift dirección direccion endereço endereco indirizzo
		адрес 地址 住所`)
	add(address|vague, atEnd, "address addr adresse adres") //nolint:misspell // The last is Dutch and Polish.
	add(birthDate, atEnd, `dob birthdate birthday dateofbirth born birth birthdt geburtsdatum geburtstag naissance nacimiento
		nascimento nascita geboortedatum рождения 出生日期 生年月日`)
	add(aboutPeople, atEnd, "age gender sex email mail salary city zip zipcode postcode")
	add(aboutLogins, atEnd, "user username login userid host hostname url site website")
	add(aboutThings, alone, "description type version size default ready path image command required meaning license summary")
	return all
})

var (
	// people have names, where a file or a host has only a label.
	people = strings.Fields(`customer cust client employee emp patient person student contact member holder cardholder accountholder
		policyholder applicant beneficiary borrower buyer candidate guest guardian insured passenger payee payer recipient
		spouse subscriber`)
	// qualifiers say whose a value is, or which of several. They may follow a term, or be run together with it.
	qualifiers = slices.Concat(people, strings.Fields("home work office billing shipping mailing primary secondary main alt user"))
	// fillers may end a label without changing what it means.
	fillers = strings.Fields("number numbers no num nr nbr value raw plain clear full text str x y")
	// denials make a label say something about a value.
	denials = strings.Fields("has is count masked hash hashed length len expiry expires issued")
)

// kindCache maps a hash of a label to its kind, in the low byte. The same few labels come again and again.
var (
	kindCache [1 << 13]atomic.Uint64
	cacheSeed = maphash.MakeSeed()
)

// maxLabel is the length of the longest label.
const maxLabel = 80

// kindOf returns what a column with this label holds.
func kindOf(label []byte) Kind {
	if len(label) < 2 || len(label) > maxLabel {
		return none
	}
	hash := maphash.Bytes(cacheSeed, label)
	slot := &kindCache[hash%uint64(len(kindCache))]
	if entry := slot.Load(); entry>>8 == hash>>8 {
		return Kind(entry)
	}
	kind := classify(label)
	slot.Store(hash&^0xFF | uint64(kind))
	return kind
}

func classify(label []byte) Kind {
	label = bytes.TrimPrefix(label, byteOrderMark)
	// Most texts that come here are no labels at all.
	var buffer [maxLabel + 1]byte
	if ended := append(append(buffer[:0], label...), ','); !hasStem(ended, span{0, len(label)}) {
		for i, b := range label {
			ended[i] = lower(b)
		}
		return vocabulary()[string(ended[bytes.LastIndexAny(label, " _.")+1:len(label)])].kind
	}
	if before, rest, ok := bytes.Cut(label, []byte(" (")); ok && bytes.HasSuffix(rest, []byte(")")) {
		label = before
	}
	if bytes.HasSuffix(label, []byte(",")) {
		return none // It is an item of a list in source code.
	}
	if bytes.ContainsAny(label, "()[]{}<>=@$;|\"\\") || bytes.Contains(label, []byte("--")) || hasNumberInside(label) {
		return none
	}
	words := wordsOf(label)
	if len(words) == 0 || len(words) > 6 {
		return none
	}
	if bytes.HasSuffix(label, []byte("#")) {
		words = append(words, "number")
	}
	switch rules.KindOfName(label) {
	case rules.PasswordName:
		return password
	case rules.KeyName:
		return key
	}
	if slices.ContainsFunc(words, func(w string) bool { return slices.Contains(denials, w) }) {
		return none
	}
	if kind := lookUp(words); kind != none {
		return kind
	}
	return lookUp(withoutQualifiers(words))
}

// withoutQualifiers makes "phone" of "phone_home" and of "customerphone". What is left must not be vague.
func withoutQualifiers(words []string) []string {
	terms, end := vocabulary(), len(words)-1
	isClear := func(k Kind) bool { return k.wanted() && k&vague == 0 }
	if end > 0 && slices.Contains(qualifiers, words[end]) && isClear(lookUp(words[:end])) {
		return words[:end]
	}
	for _, qualifier := range qualifiers {
		if rest, ok := strings.CutPrefix(words[end], qualifier); ok && (isClear(terms[rest].kind) || rest == "address") {
			return []string{qualifier, rest}
		}
	}
	return nil
}

// hasNumberInside tells hex such as "00cc" from a label such as "address2" or "2024 account".
func hasNumberInside(label []byte) bool {
	for i, b := range label {
		if isDigit(b) && (isLower(at(label, i+1)) || isDigit(at(label, i+1)) && isDigit(at(label, i+2)) && isLetter(at(label, i-1))) {
			return true
		}
	}
	return false
}

// lookUp prefers the term that ends last, and of those the longest.
func lookUp(words []string) Kind {
	terms, last := vocabulary(), true
	for end := len(words); end > 0; end-- {
		for start := range end {
			t, ok := terms[strings.Join(words[start:end], "")]
			if ok && (t.place == anywhere || last && (t.place == atEnd || start == 0)) {
				return t.kind
			}
		}
		last = last && slices.Contains(fillers, words[end-1])
	}
	return none
}

var byteOrderMark = []byte("\uFEFF")

// wordsOf splits a label at all but letters, and at the humps of camelCase.
func wordsOf(label []byte) []string {
	var words []string
	start := 0
	for i := 0; i <= len(label); i++ {
		b := at(label, i)
		hump := isUpper(b) && (isLower(at(label, i-1)) || isLower(at(label, i+1)) && at(label, i+1) != 's')
		if isLetter(b) && !hump {
			continue
		}
		if start < i {
			words = append(words, strings.ToLower(string(label[start:i])))
		}
		if start = i; !hump {
			start++
		}
	}
	return words
}

// settle lets the labels of a header explain each other, and reports whether any column is wanted.
func settle(kinds []Kind) bool {
	personal := slices.ContainsFunc(kinds, func(k Kind) bool { return k >= card && k <= aboutPeople })
	things := slices.Contains(kinds, aboutThings)
	logins := slices.Contains(kinds, aboutLogins)
	for i, kind := range kinds {
		switch {
		case (kind == name|vague || kind == address|vague) && personal, kind == password|vague && logins:
			kinds[i] &^= vague
		case kind == name|vague && things, kind == password|vague:
			kinds[i] = none
		}
	}
	return slices.ContainsFunc(kinds, Kind.wanted)
}
