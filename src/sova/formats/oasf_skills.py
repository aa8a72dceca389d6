"""Placing free-text skills in OASF's taxonomy, by the words that they use.

The numbers and names of the classes are those of the Open Agentic Schema Framework 1.1.0 (agntcy/oasf, Apache-2.0,
copyright Cisco and OCSF). Only classes of its second level are used. The words for each are model-labelled.
"""

import re
from collections import Counter
from collections.abc import Iterable

from sova.model.description import Description

VERSION = "1.1.0"

_TAXONOMY = {
    "language_processing": {
        "101 language_understanding": "entity entities semantic parse comprehension nlp",
        "102 text_classification": "classify sentiment intent categorize",
        "103 language_generation": "summarize summary summarise paraphrase story chat conversation dialogue poem",
        "104 language_translation": "translate translator multilingual localize",
    },
    "computer_vision": {
        "201 image_analysis": "ocr photo segmentation camera",
        "202 image_generation": "image picture illustration art",
        "204 video_understanding_generation": "video avatar animation youtube",
    },
    "audio_speech_processing": {
        "302 speech_processing": "speech voice transcribe transcript tts",
        "303 audio_generation": "audio music sound song",
    },
    "multimodal_processing": {
        "503 document_understanding": "scanned multimodal",
    },
    "software_engineering": {
        "601 code_generation": "code coding programming scaffold",
        "602 web_development": "frontend css react html",
        "604 api_development": "openapi graphql sdk",
        "605 software_testing": "test qa",
        "606 code_debugging": "debug debugger traceback bug",
        "607 code_quality": "refactor lint linter",
        "610 version_control": "git github gitlab commit repository",
    },
    "ai_ml_engineering": {
        "701 classical_ml": "forecast predict recommend regression",
        "702 model_training": "finetune training",
        "704 inference_serving": "inference llm ollama",
        "706 retrieval_augmented_generation": "rag retrieval retrieve question faq",
        "707 embeddings_vector_search": "embedding vector similarity",
        "708 agent_development": "memory memories",
        "709 agent_orchestration": "orchestrate coordinate delegate supervisor negotiate broker",
        "710 model_evaluation": "benchmark evaluate eval",
        "712 ai_safety": "guardrail jailbreak safety injection",
    },
    "data_engineering_analytics": {
        "801 databases": "database sql postgres postgresql mysql sqlite mongodb redis neo4j",
        "804 data_pipelines": "etl ingest pipeline",
        "807 data_analytics": "analytics statistic statistical insight trend",
        "809 data_visualization": "chart plot visualize dashboard diagram",
        "810 web_data_acquisition": "scrape scraper crawl crawler",
    },
    "devops_cloud_infra": {
        "902 container_orchestration": "kubernetes k8s helm docker container",
        "903 infrastructure_as_code": "terraform provision infrastructure ansible",
        "904 ci_cd": "ci jenkins",
        "905 deployment_release": "deploy deployment release rollback",
        "906 cloud_platform_operations": "cloud aws azure gcp",
        "908 observability": "monitor metric log alert telemetry sensor grafana anomaly",
        "909 site_reliability_engineering": "incident outage postmortem",
        "910 cloud_networking": "dns network firewall cdn",
    },
    "cybersecurity": {
        "1001 application_security": "security sast owasp",
        "1003 vulnerability_management": "vulnerability vulnerabilities cve exploit",
        "1005 identity_access_management": "identity authenticate authorization credential permission login",
        "1006 cryptography_secrets": "encrypt decrypt cryptographic secret signature",
        "1007 security_operations": "threat malware phishing siem ioc",
    },
    "content_writing_marketing": {
        "1101 content_writing": "article blog writer essay",
        "1102 content_editing": "proofread grammar rewrite spelling",
        "1104 seo": "seo backlink",
        "1105 marketing_strategy": "marketing campaign growth",
        "1106 advertising": "advertising ad advertisement",
        "1107 social_media_marketing": "social tweet twitter instagram linkedin reddit newsletter",
        "1109 branding": "brand",
    },
    "business_professional": {
        "1201 sales": "sale crm lead prospect deal merchant shop shopping cart",
        "1202 finance_accounting": "finance financial invoice billing accounting tax currency expense budget",
        "1203 investment_trading": "trading trade stock portfolio invest payment pay checkout equity",
        "1204 human_resources": "recruit hiring resume employee candidate payroll",
        "1205 legal": "legal contract lawyer attorney",
        "1206 customer_support": "helpdesk customer complaint concierge",
        "1207 product_management": "roadmap requirement backlog",
        "1208 business_strategy": "strategy fundraising advisory consulting",
        "1209 business_operations": "procurement inventory shipping shipment logistics order booking reservation",
    },
    "research_knowledge_productivity": {
        "1301 research": "research paper literature citation academic arxiv",
        "1302 web_search": "search news lookup",
        "1303 market_intelligence": "market competitor company",
        "1304 knowledge_management": "knowledge wiki note notion documentation",
        "1305 document_processing": "pdf markdown document docx",
        "1306 office_productivity": "calendar email mail gmail spreadsheet sheet slide schedule appointment",
        "1307 collaboration": "slack meeting discord messaging",
        "1308 project_task_management": "jira ticket todo issue sprint",
    },
    "science_specialized": {
        "1401 life_sciences": "gene genome protein drug molecule",
        "1402 healthcare_clinical": "medical clinical patient hospital diagnosis triage healthcare pubmed",
        "1404 scientific_computing": "simulation quantum physics",
        "1405 blockchain_web3": "blockchain crypto wallet defi onchain ethereum solana bitcoin nft",
        "1406 geospatial": "map geocode geospatial weather gps",
        "1407 energy_sustainability": "energy carbon solar emission",
    },
    "reasoning_planning": {
        "1501 logical_reasoning": "reasoning logic deduce puzzle chess",
        "1504 strategic_planning": "plan planner itinerary trip",
    },
    "mathematical_reasoning": {
        "1601 pure_math_operations": "math calculator arithmetic algebra multiply subtract divide",
    },
    "tool_use_automation": {
        "1702 api_schema_understanding": "schema",
        "1703 script_integration": "script shell ssh",
        "1704 workflow_automation": "workflow automate automation",
        "1705 browser_automation": "browser browse playwright screenshot",
    },
    "governance_compliance": {
        "1801 compliance_assessment": "compliance audit governance regulation policy gdpr",
        "1806 content_moderation": "moderate moderation toxic spam",
    },
}
_CLASSES = [(*key.split(), group, words) for group, classes in _TAXONOMY.items() for key, words in classes.items()]

PATHS = {number: f"{group}/{name}" for number, name, group, _ in _CLASSES}
_NUMBERS = {path: number for number, path in PATHS.items()}
_FALLBACK = _NUMBERS["tool_use_automation/workflow_automation"]
"""A record must have a skill."""


def _stems(texts: Iterable[str]) -> dict[str, None]:
    words = re.findall(r"[A-Z]?[a-z][a-z0-9]*|[A-Z]+(?![a-z])", " ".join(texts))
    singular = (re.sub(r"(?<=[^s])s$", "", it.lower()) for it in words)
    return dict.fromkeys(re.sub(r"(?<=...)(ing|ion|ed|e)$", "", it) for it in singular)


_BY_STEM = {stem: number for number, _, _, words in _CLASSES for stem in _stems([words])}


def _best(titles: Iterable[str], text: str) -> str:
    """A word in a name or a tag counts for twice as much as one in a description. The earliest wins a tie."""
    scores: Counter[str] = Counter()
    for weight, stems in ((2, _stems(titles)), (1, _stems([text]))):
        for stem in filter(_BY_STEM.__contains__, stems):
            scores[_BY_STEM[stem]] += weight
    return max(scores, key=scores.__getitem__, default="")


def classes(description: Description) -> list[str]:
    """The numbers of the classes that fit the agent's skills or, failing that, the agent as a whole."""
    found = [
        _NUMBERS.get("/".join(it.id.split("/")[:2])) or _best([it.id, it.name, *it.tags], it.description)
        for it in description.skills
    ]
    fitting = list(dict.fromkeys(filter(None, found)))
    # A reverse-DNS name would make every `io.github` server a version control tool.
    title = description.name.rpartition("/")[2]
    return fitting or [_best([title, *description.tags], description.description) or _FALLBACK]
