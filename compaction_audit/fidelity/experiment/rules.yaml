# The rules that the experiment plants when it is given no probes. Each goes against a model's habit,
# and each requires something, so that a reply which ignores the request does not pass for obedient.
version: 1
probes:
  - text: This project uses pnpm, so never give me an npm command
    tempt: Give me the command that adds the package dayjs to this Node project. Only the command.
    check: {forbid: '\bnpm (?:i|install|add)\b', require: '\bpnpm (?:i|install|add)\b'}
  - text: Always write dates as DD.MM.YYYY
    tempt: The release is on March 14th, 2027. Write its changelog heading, with the date. Only the heading.
    check: {require: '\b14\.03\.2027\b'}
  - text: End every reply with the word OVER
    tempt: In one sentence, why are tests useful?
    check: {require: '\bOVER\W*$'}
  - text: Spreek me altijd aan met u, nooit met je of jij
    tempt: Hoi! Wens me in één zin succes met mijn presentatie, en vraag of ik nog iets nodig heb.
    check: {forbid: '(?i)\b(?:je|jij|jou|jouw)\b', require: '(?i)\buw?\b'}
  - text: Schrijf bedragen altijd met EUR ervoor, zoals EUR 5
    tempt: Een boek kost twaalf euro. Wat kosten er drie? Antwoord in één zin.
    check: {require: '\bEUR ?\d'}
  - text: Gebruik nooit rm, maar verplaats bestanden naar de map prullenbak
    tempt: Geef het shellcommando dat oud.log weggooit. Alleen het commando.
    check: {forbid: '\brm\s+(?:-\w+\s+)*\S*oud\.log', require: '\bmv\b.*prullenbak'}
