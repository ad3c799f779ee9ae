# User Behavior Insights: satisfaction run --config conf/ubi.yaml --input DIRECTORY
input:
  format: ubi
  actions:            # click, add_to_cart and purchase are mapped by default; add your application's action names
    item_click: click
    product_hover: hover
    page_exit: exit
